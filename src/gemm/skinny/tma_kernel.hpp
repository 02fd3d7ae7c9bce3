// The skinny kernel for Hopper: TMA feeds wgmma, and a cluster shares K.
#pragma once

#include "select/family.hpp"

namespace tilewright::skinny::tma {

/// Beside its warpgroups a block has two warps, which load the weight and the tokens.
inline constexpr int loader_warps = 2;

[[nodiscard]] const void* entry_point(const Config& config);

void launch(const Config& config, const Product& product, const LaunchContext& context);

}  // namespace tilewright::skinny::tma
