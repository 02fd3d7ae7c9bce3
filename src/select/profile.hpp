// What the cost model knows about a device.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/gpu.hpp"
#include "core/problem.hpp"
#include "select/constants.hpp"

namespace tilewright {

struct Config;

/// The configuration that was measured to be the fastest for a problem.
struct Pin {
  Problem problem;
  const Config* config = nullptr;
};

struct Profile : GpuProperties {
  double tensor_tflops = 0;          ///< Dense, with 16-bit inputs and f32 accumulators.
  double f16_accumulate_tflops = 0;  ///< The same with f16 accumulators.
  double f32_tflops = 0;
  Constants constants{};
  bool is_fitted = false;   ///< The constants come from measurements of this kind of GPU.
  std::string file{};       ///< The user's file that it was read from, if any.
  std::vector<Pin> pins{};  ///< In order of M, N and K.

  [[nodiscard]] bool is_gpu() const { return architecture != 0; }
};

[[nodiscard]] Profile derive_profile(const GpuProperties& properties);

[[nodiscard]] const Profile& cpu_profile();

/// A built-in profile. Throws if there is none of that name.
[[nodiscard]] const Profile& profile_named(std::string_view name);

}  // namespace tilewright
