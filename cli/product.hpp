// A product as the user describes it: on the command line, or in a shape file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/view.hpp"

namespace tilewright::cli {

/// D[m,n] = A[m,k] B[k,n], with dense operands and a row-major D.
struct Product {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType dtype = f16;
  std::string layout = "rc";

  [[nodiscard]] double flops() const;
  [[nodiscard]] double bytes() const;       ///< Of A, B and D.
  [[nodiscard]] std::string shape() const;  ///< "16x2752x4096"
  [[nodiscard]] std::string label() const;  ///< "16x2752x4096 f16 rc"

  friend bool operator==(const Product&, const Product&) = default;
};

// Each of these throws a UsageError that names the cause.

[[nodiscard]] DType parse_dtype(std::string_view name);

/// `product` with the named type and layout. An empty name changes nothing.
[[nodiscard]] Product with_format(Product product, std::string_view dtype, std::string_view layout);

/// `defaults` with the sizes in "MxNxK".
[[nodiscard]] Product parse_shape(std::string_view text, const Product& defaults);

/// The products in a CSV file. `defaults` gives the type and layout of a line that has none.
[[nodiscard]] std::vector<Product> read_shape_file(const std::string& path,
                                                   const Product& defaults);

}  // namespace tilewright::cli
