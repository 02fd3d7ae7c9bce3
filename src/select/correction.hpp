// A small learned correction to the cost model, for what its formula leaves out: one layer of
// rectified neurons, over shares and ratios that the formula has worked out. It sees no size, so it
// cannot learn a table of shapes, and it can move a time only so far.
#pragma once

#include <array>
#include <vector>

namespace tilewright {

/// `Model::features_of` lists them. Profiles store weights in that order, so another list would
/// need another name there.
inline constexpr int feature_count = 41;

struct Neuron {
  float gain = 0;
  float bias = 0;
  std::array<float, feature_count> weights{};
};

/// The time is multiplied by one plus the sum of the neurons, within these limits.
using Correction = std::vector<Neuron>;

inline constexpr float least_correction = 0.75F;
inline constexpr float most_correction = 1.5F;

}  // namespace tilewright
