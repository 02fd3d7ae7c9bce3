// The host's side of the wgmma kernel.
#pragma once

#include "gemm/tile_schedule.hpp"
#include "gemm/wgmma/layout.hpp"
#include "select/family.hpp"

namespace tilewright::wgmma {

/// The workers that the GPU runs at once.
[[nodiscard]] constexpr int slots_of(const Config& config, const Profile& profile) {
  const int blocks = profile.sm_count * blocks_an_sm(config.tile_m);
  return std::max(blocks / (config.cluster_m * config.cluster_n), 1);
}

[[nodiscard]] const void* entry_point(const Config& config, DType dtype);

void launch(const Config& config, const Product& product, const LaunchContext& context);

}  // namespace tilewright::wgmma
