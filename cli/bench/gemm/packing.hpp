// Times `prune`, `pack` and `unpack` on a product's B.
#pragma once

#include <string>
#include <vector>

#include "common/product.hpp"

namespace tilewright::cli {

/// One whole call that converts a weight.
struct Conversion {
  std::string name;
  double bytes = 0;  ///< Read and written.
  double us = 0;
};

/// The conversions of one product's B.
struct Packing {
  Product product;
  std::vector<Conversion> conversions;
};

[[nodiscard]] double bytes_needed_to_pack(const Product& product, Device device);

/// Each is a whole call by the wall clock, until its stream is idle. Throws unless the pruned
/// weight comes back from packing as it was.
[[nodiscard]] Packing measure_packing(const Product& product, Device device);

}  // namespace tilewright::cli
