// The units in which the tensor-core kernels take an input, whatever its format.
#pragma once

#include "core/format.hpp"

namespace tilewright {

/// A slab is as much of K as fills the widest line that TMA swizzles.
inline constexpr int slab_bytes = 128;

/// A strip is the rows of a left operand that one warp multiplies.
inline constexpr int strip_rows = 16;

[[nodiscard]] constexpr int slab_k(DType dtype) { return slab_bytes / size_of(dtype); }

/// What each row takes of a slab, in shared memory.
[[nodiscard]] constexpr int row_bytes(const Format& format, DType dtype) {
  return static_cast<int>(format.bits(dtype) * slab_k(dtype)) / 8;
}

[[nodiscard]] constexpr int row_bytes(const Descriptor& input) {
  if (input.encoding && input.dtype == e4m3) return slab_bytes;  // Its scales stay behind.
  return static_cast<int>(input.bits() * slab_k(input.dtype)) / 8;
}

}  // namespace tilewright
