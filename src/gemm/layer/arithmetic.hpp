// The norm and the gate of a fused layer. Their own kernels, the product that folds them in and the
// CPU back end all come through here, so all of them round at the same points.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/chunk.hpp"
#include "core/element.hpp"
#include "gemm/epilogue/activation.hpp"

namespace tilewright::layer {

/// What a row of `k` elements is multiplied by.
__host__ __device__ inline float norm_factor(float sum_of_squares, float inverse_k, float eps) {
  const float mean = fmaf(sum_of_squares, inverse_k, eps);
#ifdef __CUDA_ARCH__
  return rsqrtf(mean);
#else
  return 1 / std::sqrt(mean);
#endif
}

/// The factor comes first: it brings x near 1, so the weight cannot make it overflow.
template <std::size_t count>
__host__ __device__ Values<count> normalised(Values<count> x, float factor,
                                             const Values<count>& weight, float offset) {
  for_each_index<count>([&](int i) { x[i] = x[i] * factor * (weight[i] + offset); });
  return x;
}

/// Of projections that have been rounded to the result's type. Like a product's epilogue, it hides
/// the sign of a zero, even of one that a product underflows to.
template <std::size_t count>
__host__ __device__ Values<count> gate_values(Activation activation, Values<count> gate,
                                              const Values<count>& up) {
  if (activation != Activation::none) gate = activate_in_line(activation, gate);
  for_each_index<count>([&](int i) { gate[i] = fmaf(gate[i], up[i], 0) + 0.0F; });
  return gate;
}

#ifdef __CUDACC__

/// The elements in a chunk of a 16-bit type.
inline constexpr int octet = 8;
using Octet = Values<octet>;

/// Rounds to a 16-bit type.
__device__ inline std::uint32_t to_bits(float value, DType dtype) {
  return dtype == f16 ? __half_as_ushort(__float2half_rn(value))
                      : __bfloat16_as_ushort(__float2bfloat16_rn(value));
}

template <DType dtype>
__device__ Octet widened(const Chunk& chunk) {
  Octet values;
  for_each_index<octet>(
      [&](int i) { values[i] = from_bits(chunk.words[i / 2] >> i % 2 * 16, dtype); });
  return values;
}

template <DType dtype>
__device__ Chunk narrowed(const Octet& values) {
  Chunk chunk;
  for_each_index<octet / 2>([&](int i) {
    chunk.words[i] = to_bits(values[2 * i], dtype) | to_bits(values[2 * i + 1], dtype) << 16;
  });
  return chunk;
}

/// In two chains, which run side by side.
__device__ inline float sum_of_squares(const Octet& x) {
  float sums[2] = {};
  for_each_index<octet>([&](int i) { sums[i % 2] = fmaf(x[i], x[i], sums[i % 2]); });
  return sums[0] + sums[1];
}

#endif

}  // namespace tilewright::layer
