// A consumer warpgroup's accumulators, and how one slab of K is added to them (sm_90).
#pragma once

#include <array>
#include <cstddef>

#include "formats/slab.hpp"
#include "ptx/wgmma.cuh"

namespace tilewright {

template <DType dtype, DType accumulate, int n>
class WarpgroupMma {
 public:
  /// fp8 products are promoted to true f32 after each slab, while another warpgroup multiplies.
  static constexpr bool promotes = dtype == e4m3;

  /// Accumulators need no zeros if the first slab is told that it `is_first`.
  explicit __device__ WarpgroupMma(bool zeroes) {
    if (zeroes || promotes) accumulators_ = {};
  }

  /// `a` has the left operand of each instruction, as a format reads them. `when_issued()` runs as
  /// soon as all have been issued, which if it `promotes` is when they have finished.
  __device__ void add(const auto& a, auto b, bool is_first, auto when_issued) {
    if constexpr (promotes) {
#pragma unroll
      for (int col = 0; col < n; col += width) {
        issue(recent_, a, b.plus_bytes(col * slab_bytes), false);
        ptx::wgmma_finish(recent_);
        if (col + width == n) when_issued();
        accumulators_.promote(recent_, col);
      }
    } else {
      issue(accumulators_, a, b, !is_first);
      when_issued();
    }
  }

  /// Waits for all that was added. Only then may the accumulators be read.
  __device__ void wait() {
    if constexpr (!promotes) ptx::wgmma_finish(accumulators_);
  }

  [[nodiscard]] __device__ const auto& accumulators() const { return accumulators_; }

 private:
  static constexpr int width = n > 192 ? n / 2 : n;  ///< Promoted at a time, as registers allow.

  template <class A, std::size_t count>
  static __device__ void issue(auto& target, const std::array<A, count>& a, auto b, bool adds) {
    constexpr int k = slab_bytes / 2 / count;
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < int{count}; ++i)
      ptx::wgmma<dtype>(target, a[i], b.at_k(i * k), adds || i > 0);
    ptx::wgmma_commit();
  }

  ptx::Accumulators<accumulate, n> accumulators_;
  ptx::Accumulators<f32, promotes ? width : 8> recent_;
};

}  // namespace tilewright
