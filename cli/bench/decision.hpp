// How long the selector takes to decide. It needs no GPU.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace tilewright::cli {

struct DecisionTimes {
  std::string kind;
  std::size_t products;
  double new_us;
  double repeated_us;
};

/// For all the products, and then for each kind.
[[nodiscard]] std::vector<DecisionTimes> time_decisions();

}  // namespace tilewright::cli
