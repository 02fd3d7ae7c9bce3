// The library's catalog of GPU configurations, as tests select from it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/inspect.hpp"
#include "tilewright/explain.hpp"

namespace tilewright::test {

using inspect::Kernel;

[[nodiscard]] const std::vector<Kernel>& catalog();

[[nodiscard]] std::vector<std::string> families();

/// The configurations of a family that the current GPU can run.
[[nodiscard]] std::vector<Kernel> runnable(std::string_view family);

/// One of those for each tile height, split and unsplit, with and without a rule on B's layout.
[[nodiscard]] std::vector<Kernel> representatives(std::string_view family);

/// The best candidate of each family, split and unsplit. None on the host.
[[nodiscard]] std::vector<Kernel> best_of_each_kind(const Explanation& explanation);

}  // namespace tilewright::test
