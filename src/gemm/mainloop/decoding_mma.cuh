// How a consumer warpgroup adds a brick of a quantised weight to its accumulators (sm_90).
#pragma once

#include "formats/quantized/decoder.cuh"
#include "formats/slab.hpp"
#include "ptx/wgmma.cuh"

namespace tilewright {

/// A K-major operand in shared memory. Unlike a `SharedTile` it holds its whole descriptor, which
/// saves an instruction at each use.
struct WideTile {
  static constexpr int is_transposed = 0;

  /// A slab, as TMA leaves a dense one.
  static __device__ WideTile swizzled(std::uint32_t address) {
    return {ptx::pinned(ptx::SharedTile<Major::k, slab_bytes>(address).descriptor())};
  }

  /// 8-bit codes, as the core matrices of brick.hpp.
  static __device__ WideTile of_codes(std::uint32_t address) {
    return {ptx::pinned(ptx::SparseTile<128, 512>{address}.descriptor())};
  }

  [[nodiscard]] __device__ WideTile plus_bytes(int bytes) const { return {bits + bytes / 16}; }
  [[nodiscard]] __device__ std::uint64_t descriptor() const { return bits; }

  std::uint64_t bits;
};

/// Starts a brick's instructions, `group` at a time. `decode(first, operands)` fills in a group
/// while the one before is multiplied, so two hold registers at once, and the last is still running
/// on return. `when_started()` runs once all earlier bricks have finished.
template <DType dtype, int group, int n>
__device__ __forceinline__ void add_brick(ptx::Accumulators<f32, n>& accumulators,
                                          const auto& decode, WideTile b, bool adds,
                                          auto when_started) {
#pragma unroll
  for (int first = 0; first < quantized::steps_a_brick; first += group) {
    ptx::Fragment<ptx::Side::left> a[group];
    decode(first, a);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < group; ++i) {
      ptx::wgmma<dtype>(accumulators, a[i], b.plus_bytes((first + i) * 32), adds || first + i > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    if (first == 0) when_started();
  }
}

}  // namespace tilewright
