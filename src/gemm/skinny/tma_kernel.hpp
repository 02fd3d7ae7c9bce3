// The skinny kernel for Hopper: TMA feeds wgmma, and a cluster shares K.
#pragma once

#include "gemm/skinny/tma_layout.hpp"
#include "select/family.hpp"

namespace tilewright::skinny::tma {

/// Beside its warpgroups a block has two warps, which load the weight and the tokens.
inline constexpr int loader_warps = 2;

[[nodiscard]] constexpr int threads_of(int tile_n) {
  return 32 * (4 * ceil_div(tile_n, group_n) + loader_warps);
}

[[nodiscard]] const void* entry_point(const Config& config, DType dtype);

void launch(const Config& config, const Product& product, const LaunchContext& context);

}  // namespace tilewright::skinny::tma
