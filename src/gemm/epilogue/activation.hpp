// The activations, with the same bits in every kernel.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cmath>
#include <cstddef>

#include "core/dispatch.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright {

/// Elements that one thread takes through the epilogue together.
template <std::size_t count>
using Values = std::array<float, count>;

/// The compiler may fuse an ordinary `+` with the product before it in one kernel, and not in
/// another.
__host__ __device__ inline float one_plus(float x) {
#ifdef __CUDA_ARCH__
  return __fadd_rn(1, x);
#else
  return 1 + x;
#endif
}

/// x * sigmoid(gate).
__host__ __device__ inline float gated(float x, float gate) {
  const float divisor = one_plus(expf(-gate));
#ifdef __CUDA_ARCH__
  return __fdividef(x, divisor);  // Within 2 ulp, without the call that `/` compiles to.
#else
  return x / divisor;
#endif
}

/// For any activation but `none`.
template <std::size_t count>
__host__ __device__ Values<count> activate_in_line(Activation activation, Values<count> x) {
  if (activation == Activation::relu) {
    for_each_index<count>(
        [&](int i) { x[i] = x[i] < 0 ? 0 : x[i]; });  // Unlike fmaxf, keeps a NaN.
  } else if (activation == Activation::gelu) {
    for_each_index<count>([&](int i) { x[i] = 0.5F * x[i] * one_plus(erff(0.70710678F * x[i])); });
  } else if (activation == Activation::silu) {
    for_each_index<count>([&](int i) { x[i] = gated(x[i], x[i]); });
  } else {  // 1 + tanh(y) is 2 sigmoid(2y).
    for_each_index<count>(
        [&](int i) { x[i] = gated(x[i], x[i] * fmaf(0.07135482F * x[i], x[i], 1.59576912F)); });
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
