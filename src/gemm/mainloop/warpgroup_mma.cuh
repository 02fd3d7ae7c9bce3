// A consumer warpgroup's accumulators, and how one slab of K is added to them (sm_90).
#pragma once

#include <array>
#include <cstddef>

#include "core/dispatch.hpp"
#include "formats/slab.hpp"
#include "ptx/wgmma.cuh"

namespace tilewright {

/// `width` is as many columns as registers allow it to promote at a time.
template <DType dtype, DType accumulate, int n, int width = (n > 192 ? n / 2 : n)>
class WarpgroupMma {
 public:
  /// fp8 products are promoted to true f32 now and then, while another warpgroup multiplies.
  static constexpr bool promotes = dtype == e4m3;

  __device__ void clear() {
    accumulators_ = {};
    recent_ = {};
  }

  /// The same, if the first slab is told that it `is_first`. Where that overwrites them, it starts
  /// from `stale` ones, as each set that was left undefined would hold registers for good.
  __device__ void reuse(const float* stale) {
    if constexpr (accumulate == f32 && !promotes) {
      for_each_index<n / 2>([&](int i) { accumulators_.words[i] = __float_as_uint(stale[i]); });
    } else {
      clear();
    }
  }

  /// Starts on a slab. `a` has the left operand of each instruction, as a format reads them. If it
  /// `promotes`, the first slab is the first since it last did.
  __device__ void add(const auto& a, auto b, bool is_first) { issue(target(), a, b, !is_first); }

  /// Waits for all that was added. Only then may the accumulators be promoted, or read.
  __device__ void wait() { ptx::wgmma_finish(target()); }

  __device__ void promote() {
    static_assert(promotes && width == n);
    accumulators_.promote(recent_);
  }

  /// All three for one slab, `width` columns at a time. `when_read()` runs as soon as the tensor
  /// cores are done with it.
  __device__ void add_and_promote(const auto& a, auto b, auto when_read) {
#pragma unroll
    for (int col = 0; col < n; col += width) {
      issue(recent_, a, b.plus_bytes(col * slab_bytes), false);
      ptx::wgmma_finish(recent_);
      if (col + width == n) when_read();
      accumulators_.promote(recent_, col);
    }
  }

  [[nodiscard]] __device__ const auto& accumulators() const { return accumulators_; }

 private:
  __device__ auto& target() {
    if constexpr (promotes) {
      return recent_;
    } else {
      return accumulators_;
    }
  }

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
