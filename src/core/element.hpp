// Reading and writing one element of any type as a float, on the host and on the GPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <cstdint>

#include "tilewright/view.hpp"

namespace tilewright {

/// Moved into an f16, the fields of an e4m3 keep their meaning, but for an exponent bias of 15
/// instead of 7. That holds for subnormals too, and needs no fp8 hardware.
__host__ __device__ inline float from_e4m3(std::uint8_t bits) {
  const int magnitude = bits & 0x7f;
  const int fields = (bits & 0x80) << 8 | (magnitude == 0x7f ? 0x7fff : magnitude << 7);
  return 0x1p8F * __half2float(__half_raw{static_cast<std::uint16_t>(fields)});
}

/// To nearest even. All that is too large becomes 448.
__host__ __device__ inline std::uint8_t to_e4m3(float value) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t pair = 0;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return static_cast<std::uint8_t>(pair);
#else
  if (value != value) return 0x7f;
  const float magnitude = fminf(fabsf(value), 448);
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  const std::uint32_t code = magnitude < 0x1p-6F
                                 ? static_cast<std::uint32_t>(rintf(magnitude * 512))
                                 : ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
  return static_cast<std::uint8_t>((std::bit_cast<std::uint32_t>(value) >> 24 & 0x80) | code);
#endif
}

/// For D, C and the bias, which are never e4m3: an epilogue has one case less to compile.
__host__ __device__ inline float load_output_element(const void* data, DType dtype,
                                                     std::int64_t index) {
  if (dtype == f16) return __half2float(static_cast<const __half*>(data)[index]);
  if (dtype == bf16) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[index]);
  return static_cast<const float*>(data)[index];
}

__host__ __device__ inline float load_element(const void* data, DType dtype, std::int64_t index) {
  if (dtype == e4m3) return from_e4m3(static_cast<const std::uint8_t*>(data)[index]);
  return load_output_element(data, dtype, index);
}

#ifdef __CUDACC__
// `load_output_element` in two halves, for a kernel that has other things to do while the load is
// out.

__device__ inline std::uint32_t load_bits(const void* data, DType dtype, std::int64_t index) {
  return dtype == f32 ? static_cast<const std::uint32_t*>(data)[index]
                      : static_cast<const std::uint16_t*>(data)[index];
}

__device__ inline float from_bits(std::uint32_t bits, DType dtype) {
  const float as_f16 = __half2float(__ushort_as_half(static_cast<std::uint16_t>(bits)));
  return dtype == f16 ? as_f16 : __uint_as_float(dtype == bf16 ? bits << 16 : bits);
}
#endif

/// Tensor cores add this many products in a wider type before they round an f16 accumulator.
inline constexpr int products_per_rounding = 16;

/// Partial sums are carried as floats, but stay values of the accumulation type.
__host__ __device__ inline float add_partials(float sum, float term, DType accumulate) {
  return accumulate == f16 ? __half2float(__float2half_rn(sum + term)) : sum + term;
}

__host__ __device__ inline float4 add_partials(float4 sum, float4 term, DType accumulate) {
  return {add_partials(sum.x, term.x, accumulate), add_partials(sum.y, term.y, accumulate),
          add_partials(sum.z, term.z, accumulate), add_partials(sum.w, term.w, accumulate)};
}

/// To nearest even, in f16, bf16 or f32.
__host__ __device__ inline float rounded_to(DType dtype, float value) {
  if (dtype == f16) return __half2float(__float2half_rn(value));
  return dtype == bf16 ? __bfloat162float(__float2bfloat16_rn(value)) : value;
}

/// Rounds to nearest even. Nothing is ever stored as e4m3.
__host__ __device__ inline void store_element(void* data, DType dtype, std::int64_t index,
                                              float value) {
  if (dtype == f16) {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  } else if (dtype == bf16) {
    static_cast<__nv_bfloat16*>(data)[index] = __float2bfloat16_rn(value);
  } else {
    static_cast<float*>(data)[index] = value;
  }
}

}  // namespace tilewright
