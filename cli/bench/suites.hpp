// The named workloads of `bench --suite`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "bench/mode.hpp"
#include "product.hpp"

namespace tilewright::cli {

struct Suite {
  std::string_view name;
  std::vector<Product> products{};
  std::vector<Mode> modes{};
  std::string_view python_module{};  ///< If set, this module measures the suite instead.
};

/// Throws a UsageError if there is no such suite.
[[nodiscard]] Suite find_suite(std::string_view name);

[[nodiscard]] std::string suite_names();

}  // namespace tilewright::cli
