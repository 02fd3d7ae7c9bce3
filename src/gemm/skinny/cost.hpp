// The cost model of the skinny kernels.
#pragma once

#include "select/family.hpp"

namespace tilewright::skinny {

/// A kernel's own costs, in microseconds on an H100.
struct Costs {
  double launch;    ///< From the previous kernel's end to this one's, with no work to do.
  double step;      ///< For a block to pass one stage on, if the data is already there.
  double reduce;    ///< For having a split at all...
  double fragment;  ///< ...and for each fragment that a block hands over.
};

[[nodiscard]] Estimate estimate(const Config& config, const Problem& problem,
                                const Profile& profile, const Costs& costs);

}  // namespace tilewright::skinny
