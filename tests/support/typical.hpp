// Small, ragged products that every kind of kernel takes between them. K is long enough to share.
#pragma once

#include <string>
#include <vector>

#include "support/product.hpp"

namespace tilewright::test {

[[nodiscard]] std::vector<Product> typical_dense_products();
[[nodiscard]] std::vector<Product> typical_sparse_products();
[[nodiscard]] std::vector<Product> typical_quantized_products();
[[nodiscard]] std::vector<Product> all_typical_products();

struct Run {
  Product product;
  std::string kernel;
};

/// Each of those products with each of its contenders on the GPU.
[[nodiscard]] const std::vector<Run>& typical_runs();

}  // namespace tilewright::test
