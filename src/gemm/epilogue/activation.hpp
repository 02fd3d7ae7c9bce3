// The activations, with the same bits in every kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <numbers>

#include "core/dispatch.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright {

/// Elements that one thread takes through the epilogue together.
template <std::size_t count>
using Values = std::array<float, count>;

/// Within 2 ulp, in one instruction. A subnormal result may become 0.
__host__ __device__ inline float two_to(float x) {
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

/// x / (1 + 2^exponent).
__host__ __device__ inline float gated(float x, float exponent) {
  float divisor = 1 + two_to(exponent);
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));  // Within 1 ulp, where `/` would be a call.
  return __fmul_rn(x, divisor);
#else
  return x / divisor;
#endif
}

/// Unlike fmaxf, it keeps a NaN.
__host__ __device__ inline float relu(float x) {
#if __CUDA_ARCH__ >= 800 && !defined(__HIP__)
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
#else
  return x <= 0 ? 0 : x;
#endif
}

/// x P(X < x) is relu(x) - |x| P(X > |x|), for a normal X. That tail's logarithm is nearly a
/// parabola, and this minimax fit gives the tail to 7e-8, in half the instructions of `erff`.
__host__ __device__ inline float gelu(float x) {
  const float t = fminf(fabsf(x), 16);
  float log_tail = fmaf(-1.01221201e-6F, t, 1.72796354e-5F);
  log_tail = fmaf(log_tail, t, -8.20808928e-5F);
  log_tail = fmaf(log_tail, t, -3.79648118e-4F);
  log_tail = fmaf(log_tail, t, 7.35946605e-3F);
  log_tail = fmaf(log_tail, t, -5.26795164e-2F);
  log_tail = fmaf(log_tail, t, -0.459157228F);
  log_tail = fmaf(log_tail, t, -1.1511097F);
  return fmaf(-t, two_to(fmaf(log_tail, t, -1)), relu(x));
}

/// For any activation but `none`.
template <std::size_t count>
__host__ __device__ Values<count> activate_in_line(Activation activation, Values<count> x) {
  constexpr float log2e = std::numbers::log2e_v<float>;
  if (activation == Activation::relu) {
    for_each_index<count>([&](int i) { x[i] = relu(x[i]); });
  } else if (activation == Activation::gelu) {
    for_each_index<count>([&](int i) { x[i] = gelu(x[i]); });
  } else if (activation == Activation::silu) {
    for_each_index<count>([&](int i) { x[i] = gated(x[i], -log2e * x[i]); });
  } else {  // 1 + tanh(y) is 2 / (1 + exp(-2y)).
    for_each_index<count>([&](int i) {
      x[i] = gated(x[i], x[i] * fmaf(-0.07135482F * log2e * x[i], x[i], -1.59576912F * log2e));
    });
  }
  return x;
}

template <std::size_t count>
TILEWRIGHT_OUT_OF_LINE __host__ __device__ Values<count> activate_out_of_line(Activation activation,
                                                                              Values<count> x) {
  return activate_in_line(activation, x);
}

/// The smooth ones are far longer than the rest of an epilogue, so they cost a call.
template <std::size_t count>
__host__ __device__ Values<count> activate(Activation activation, const Values<count>& x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::relu) return activate_in_line(Activation::relu, x);
  return activate_out_of_line(activation, x);
}

}  // namespace tilewright
