// The accumulators of the tensor cores.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "tilewright/view.hpp"

namespace tilewright::ptx {

/// A warp's accumulators for 16 rows and `n` columns, as fragments of 8 columns. In each, lane l
/// holds columns 2 (l % 4) and the next, of row l / 4 (x and y) and of the row eight below (z and
/// w).
template <DType accumulate, int n>
struct Accumulators {
  static_assert(accumulate == f16 || accumulate == f32);
  static constexpr int fragments = n / 8;
  static constexpr int size = fragments * (accumulate == f16 ? 2 : 4);

  [[nodiscard]] __device__ float4 fragment(int i) const {
    if constexpr (accumulate == f16) {
      const float2 top = widen(words[2 * i]);
      const float2 bottom = widen(words[2 * i + 1]);
      return {top.x, top.y, bottom.x, bottom.y};
    } else {
      return {__uint_as_float(words[4 * i]), __uint_as_float(words[4 * i + 1]),
              __uint_as_float(words[4 * i + 2]), __uint_as_float(words[4 * i + 3])};
    }
  }

  /// Adds narrower accumulators to the columns from `first_col` on. The tensor cores keep only
  /// about 14 bits when they add fp8 products, so those are moved into true f32 accumulators now
  /// and then.
  template <int width>
  __device__ void promote(const Accumulators<f32, width>& recent, int first_col = 0) {
    static_assert(accumulate == f32);
#pragma unroll
    for (int i = 0; i < recent.size; ++i) {
      std::uint32_t& word = words[first_col / 2 + i];
      word = __float_as_uint(__uint_as_float(word) + __uint_as_float(recent.words[i]));
    }
  }

  [[nodiscard]] __device__ Accumulators<f32, n> widened() const {
    if constexpr (accumulate == f32) {
      return *this;
    } else {
      Accumulators<f32, n> wide;
#pragma unroll
      for (int i = 0; i < size; ++i) {
        const float2 pair = widen(words[i]);
        wide.words[2 * i] = __float_as_uint(pair.x);
        wide.words[2 * i + 1] = __float_as_uint(pair.y);
      }
      return wide;
    }
  }

  std::uint32_t words[size];

 private:
  static __device__ float2 widen(std::uint32_t pair) {
    return {__half2float(__ushort_as_half(static_cast<std::uint16_t>(pair))),
            __half2float(__ushort_as_half(static_cast<std::uint16_t>(pair >> 16)))};
  }
};

}  // namespace tilewright::ptx
