#include "select/profile.hpp"

#include "select/datasheet.hpp"

namespace tilewright {

Profile derive_profile(const GpuProperties& properties) {
  const GpuProperties gpu = completed(properties);
  const PeakRates rates = peak_rates(gpu);
  return {gpu, rates.tensor, rates.f16_sum, rates.f32};
}

const Profile& cpu_profile() {
  // Orders of magnitude only: the CPU back end has one kernel, so nothing is ranked by them.
  static const Profile profile = [] {
    Profile cpu;
    cpu.name = "cpu";
    cpu.memory_gb_per_s = 10;
    cpu.f32_tflops = 0.01;
    return cpu;
  }();
  return profile;
}

}  // namespace tilewright
