// The general kernel: right for every size, stride and alignment, on the ordinary f32 units.
#pragma once

#include "select/family.hpp"

namespace tilewright::general {

inline constexpr int tile_mn = 64;
inline constexpr int tile_k = 16;
inline constexpr int threads = 256;

/// A tile of A and one of B, as floats, each line padded against bank conflicts.
inline constexpr int pitch = tile_mn + 4;
inline constexpr int shared_bytes = 2 * tile_k * pitch * sizeof(float);

/// The oldest architecture that this toolkit compiles for.
[[nodiscard]] int min_architecture();

[[nodiscard]] const void* entry_point();

void launch(const Product& product, const LaunchContext& context);

}  // namespace tilewright::general
