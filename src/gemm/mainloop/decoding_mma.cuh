// How a consumer warpgroup adds a brick of a quantised weight to its accumulators (sm_90).
#pragma once

#include "formats/quantized/decoder.cuh"
#include "ptx/wgmma.cuh"

namespace tilewright {

/// Starts a brick's instructions, `group` at a time. `decode(first, operands)` fills in a group
/// while the one before is multiplied, so two hold registers at once, and the last is still running
/// on return. `when_started()` runs once all earlier bricks have finished.
template <DType dtype, int group, int n>
__device__ __forceinline__ void add_brick(ptx::Accumulators<f32, n>& accumulators,
                                          const auto& decode, auto b, bool adds,
                                          auto when_started) {
#pragma unroll
  for (int first = 0; first < quantized::steps_a_brick; first += group) {
    ptx::Fragment<ptx::Side::left> a[group];
    decode(first, a);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < group; ++i) {
      ptx::wgmma<dtype>(accumulators, a[i], b.at_k((first + i) * ptx::wgmma_k),
                        adds || first + i > 0);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    if (first == 0) when_started();
  }
}

}  // namespace tilewright
