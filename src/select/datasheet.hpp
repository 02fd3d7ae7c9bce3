// What a GPU does not say about itself.
#pragma once

#include "select/profile.hpp"

namespace tilewright {

/// In TFLOP/s, as `Profile` has them.
struct PeakRates {
  double tensor;
  double f16_sum;
  double f32;
};

[[nodiscard]] PeakRates peak_rates(const GpuProperties& gpu);

}  // namespace tilewright
