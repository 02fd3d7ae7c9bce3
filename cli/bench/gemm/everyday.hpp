// Random products of the kinds that programs make every day, in training and in serving.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "common/product.hpp"

namespace tilewright::cli {

struct EverydayProduct {
  std::string_view kind;
  Product product;
};

/// Each round has one product of every kind, so any first part is a fair sample.
[[nodiscard]] std::vector<EverydayProduct> seeded_everyday(std::uint32_t seed, std::size_t rounds);

}  // namespace tilewright::cli
