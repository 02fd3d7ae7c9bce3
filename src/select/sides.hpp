// A kernel may treat its two inputs differently. Where the problem has them the wrong way round,
// the kernel is given D^T = B^T A^T instead.
#pragma once

#include "core/problem.hpp"
#include "select/family.hpp"

namespace tilewright {

[[nodiscard]] constexpr bool exchanges_sides(const Config& config, const Problem& problem) {
  if (problem.is_packed() && !expands(config, problem)) return config.family->traits().weight_is_a;
  return config.max_m ? problem.n < problem.m : config.transposes;  // A skinny M is the short side.
}

[[nodiscard]] constexpr Problem oriented(const Config& config, const Problem& problem) {
  return exchanges_sides(config, problem) ? problem.transposed() : problem;
}

}  // namespace tilewright
