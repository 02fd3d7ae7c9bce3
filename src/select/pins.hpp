// A measured winner overrules the cost model.
#pragma once

#include <vector>

#include "select/select.hpp"

namespace tilewright {

/// What a pin knows of a problem. It holds whatever the epilogue, D's alignment and the constant
/// hint are.
[[nodiscard]] constexpr Problem pin_key(Problem problem) {
  problem.reads_c = problem.has_smooth_activation = problem.has_aligned_output = false;
  problem.a.is_constant = problem.b.is_constant = false;
  return problem;
}

/// Into the order that a profile keeps them in. Of two pins for one problem, the first stays first.
void sort_pins(std::vector<Pin>& pins);

/// Null if the profile pins no configuration that can run the problem.
[[nodiscard]] const Config* pinned_config(const Problem& problem, const Profile& profile,
                                          int max_cluster = any_cluster);

[[nodiscard]] Plan pinned_or_selected(const Problem& problem, const Profile& profile,
                                      int max_cluster = any_cluster);

}  // namespace tilewright
