// What happens to a finished sum. Every kernel and the CPU back end end here, so that all of them
// round at the same points.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/element.hpp"
#include "core/problem.hpp"

namespace tilewright {

__host__ __device__ inline float activate(Activation activation, float x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::relu) return x < 0 ? 0 : x;  // Unlike fmaxf, keeps a NaN.
  if (activation == Activation::gelu) return 0.5F * x * (1 + erff(0.70710678F * x));
  // 1 + tanh(y) is 2 sigmoid(2y), so the last two share their form.
  const float gate = activation == Activation::silu ? x : x * (1.59576912F + 0.07135482F * x * x);
#ifdef __CUDA_ARCH__
  return __fdividef(x, 1 + expf(-gate));  // Within 2 ulp, without the call that `/` compiles to.
#else
  return x / (1 + expf(-gate));
#endif
}

struct Epilogue {
  explicit Epilogue(const Product& product)
      : m(product.problem.m),
        n(product.problem.n),
        d(product.operands.d),
        c(product.operands.c),
        bias(product.operands.bias),
        alpha(product.operands.alpha),
        beta(product.operands.beta),
        activation(product.operands.activation) {}

  /// D's element, before rounding.
  [[nodiscard]] __host__ __device__ float finish(float sum, std::int64_t batch, std::int64_t row,
                                                 std::int64_t col) const {
    float value = alpha * sum;
    if (c.data != nullptr) {
      value = fmaf(beta, load_element(c.data, c.dtype, c.index(batch, row, col)), value);
    }
    if (bias.data != nullptr) {
      value += load_element(bias.data, bias.dtype, bias.index(0, row, col));
    }
    return activate(activation, value);
  }

  /// Finishes and writes one element, unless it lies past an edge of D.
  __host__ __device__ void store(float sum, std::int64_t batch, std::int64_t row,
                                 std::int64_t col) const {
    if (row >= m || col >= n) return;
    store_element(output(), d.dtype, d.index(batch, row, col), finish(sum, batch, row, col));
  }

  [[nodiscard]] __host__ __device__ void* output() const { return const_cast<void*>(d.data); }

  std::int64_t m, n;
  Operand d, c, bias;
  float alpha, beta;
  Activation activation;
};

}  // namespace tilewright
