// The cost model of the skinny kernels. It predicts a chained call.
#pragma once

#include "gemm/skinny/fragment.hpp"
#include "select/family.hpp"

namespace tilewright::skinny {

/// What sets one kernel's time apart from another's. Times are microseconds on an H100, fitted to
/// sweeps of `tilewright bench --all`.
struct Costs {
  double launch;        ///< From the previous kernel's end to this one's, with no work to do.
  double step;          ///< For a block to pass one stage on, if the data is already there.
  double kilobyte;      ///< For an SM to take one in.
  double fragment;      ///< For an SM to hand one over at the end.
  double wave;          ///< For a block to take the place of one that has left.
  double reduce = 0;    ///< For adding up partial sums, where nothing hides it.
  double memory_share;  ///< Of the datasheet's bandwidth.
  double sm_share = 1;  ///< Of the SMs, that its blocks can be placed on.
  int shared_bytes;     ///< Of a block, for this problem.
};

/// The fragments of a tile that lie inside D.
[[nodiscard]] constexpr int fragments_of(const Config& config, const Problem& problem) {
  return ceil_div(static_cast<int>(problem.m), fragment_m) * ceil_div(config.tile_n, fragment_n);
}

[[nodiscard]] Estimate estimate(const Config& config, const Problem& problem,
                                const Profile& profile, const Costs& costs);

}  // namespace tilewright::skinny
