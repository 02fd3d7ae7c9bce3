#include "support/reference.hpp"

#include <cmath>
#include <cstring>
#include <numbers>
#include <optional>

#include "support/elements.hpp"
#include "support/error_bound.hpp"
#include "support/for_each.cuh"
#include "support/operand.hpp"

namespace tilewright::test {
namespace {

// A row times a column, with what the tensor cores may lose of it beyond an f32 sum's error.
struct Dot : Sum {
  bool inputs_survive = true;  // Rounding to tf32.
  bool terms_survive = true;   // Sharing the 14 bits of an fp8 sum.

  // Each rounding is of a partial sum, which is at most all the terms of one sign. There is one
  // for every 16 terms, and a few more where a kernel deals a short K among its warps.
  [[nodiscard]] __host__ __device__ double f16_loss(std::int64_t k) const {
    const double greatest = (magnitude + fabs(value)) / 2;
    if (integers && greatest <= 2048) return 0;
    return ((static_cast<double>(k) / 16) + 4) * ((0x1p-10 * greatest) + 0x1p-24);
  }

  // Each factor may be cut to 11 bits.
  [[nodiscard]] __host__ __device__ double tf32_loss() const {
    return inputs_survive ? 0 : 0x1p-9 * magnitude;
  }

  // Within a run of 128 terms, each is cut at 14 bits of the run's sum so far, as that sum is.
  // The zeros that a 2:4 weight leaves out do not count.
  [[nodiscard]] __host__ __device__ double fp8_loss(std::int64_t k) const {
    if (integers && terms_survive) return 0;
    return (fmin(static_cast<double>(k), 128.0) + 8) * 0x1p-13 * magnitude;
  }
};

__host__ __device__ bool is_tf32(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits % (1 << 13) == 0;
}

// The types are template arguments so that the loop has no branch, and its loads can overlap.
template <DType dtype, DType b_dtype = dtype>
__host__ __device__ Dot dot(const Matrix& a, const Matrix& b, Index at) {
  const std::int64_t row = offset_of(a, {at.batch, at.row, 0});
  const std::int64_t col = offset_of(b, {at.batch, 0, at.col});
  Dot sum;
#ifdef __CUDA_ARCH__
#pragma unroll 8
#endif
  for (std::int64_t k = 0; k < a.cols; ++k) {
    const float left = load_element(a.data, dtype, row + (k * a.col_stride));
    const float right = load_element(b.data, b_dtype, col + (k * b.row_stride));
    sum.add(double{left} * right);
    if (dtype == f32) sum.inputs_survive &= is_tf32(left) && is_tf32(right);
    if (dtype == e4m3 || dtype == f32) sum.terms_survive &= fabsf(left * right) * 128 <= 0x1p12F;
  }
  return sum;
}

__host__ __device__ Dot dot(const Matrix& a, const Matrix& b, Index at) {
  if (a.dtype == f16) return b.dtype == f32 ? dot<f16, f32>(a, b, at) : dot<f16>(a, b, at);
  if (a.dtype == bf16) return b.dtype == f32 ? dot<bf16, f32>(a, b, at) : dot<bf16>(a, b, at);
  if (a.dtype == e4m3) return dot<e4m3>(a, b, at);
  return dot<f32>(a, b, at);
}

__host__ __device__ double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x / 2 * (1 + erf(x / std::numbers::sqrt2));
    case Activation::gelu_tanh:
      return x / 2 * (1 + tanh(sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    case Activation::silu:
      return x / (1 + exp(-x));
  }
  return x;
}

struct IsProduct {
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix bias;
  Matrix scale_a;
  Matrix scale_b;
  Matrix d;
  double alpha;
  double beta;
  Activation activation;
  Hints hints;
  bool sums_in_fp8;

  [[nodiscard]] __host__ __device__ double error_of(const Dot& product) const {
    double error = product.error(a.cols);
    if (hints.accumulate == f16) error += product.f16_loss(a.cols);
    if (hints.tf32 && a.dtype == f32) error += product.tf32_loss();
    if (sums_in_fp8) error += product.fp8_loss(a.cols);
    return error;
  }

  __host__ __device__ Verdict operator()(Index at) const {
    double factor = alpha;
    int operations = 3;
    if (scale_a.data != nullptr) {
      factor *= load(scale_a, at);
      ++operations;
    }
    if (scale_b.data != nullptr) {
      factor *= load(scale_b, at);
      ++operations;
    }
    const Dot product = dot(a, b, at);
    Sum total;
    total.add(factor * product.value);
    if (beta != 0) total.add(beta * load(c, at));
    if (bias.data != nullptr) total.add(load(bias, at));

    double error = (fabs(factor) * error_of(product)) + total.error(operations);
    if (activation != Activation::none && activation != Activation::relu) {
      // Each is x times a gate in [0, 1] that f32 gives to a few ulp; no slope exceeds 1.13.
      error = (1.13 * error) + (4 * ulp * fabs(total.value));
    }
    const double expected = activate(activation, total.value);
    if (!std::isfinite(total.value)) error = 0;

    // Rounding is monotonic, so rounding the ends allows for one rounding of D and no more.
    const float low = rounded(expected - error, d.dtype);
    const float high = rounded(expected + error, d.dtype);
    const float found = load(d, at);
    const bool right = std::isnan(expected) ? std::isnan(found) : low <= found && found <= high;
    return {right, found, low, high};
  }
};

}  // namespace

std::string wrong_elements(const Matrix& a, const Matrix& b, const Matrix& d,
                           const Options& options, bool sums_in_fp8) {
  // A GPU's threads take neighbouring columns, and read B several times faster along its rows.
  std::optional<Operand> b_by_rows;
  if (d.device != host && b.col_stride != 1 && d.rows > 64) {
    copy_elements(b_by_rows.emplace(b.device, b.dtype, Shape{b.batch, b.rows, b.cols}).view(), b);
  }
  return list_faults(
      d, IsProduct{.a = a,
                   .b = b_by_rows ? b_by_rows->view() : b,
                   .c = options.c.value_or(Matrix{}),
                   .bias = as_row(options.bias.value_or(Vector{})),
                   .scale_a = as_row(options.scale_a.value_or(Vector{})).transposed(),
                   .scale_b = as_row(options.scale_b.value_or(Vector{})),
                   .d = d,
                   .alpha = options.alpha,
                   .beta = options.beta,
                   .activation = options.activation,
                   .hints = options.hints,
                   .sums_in_fp8 = sums_in_fp8 || (a.dtype == e4m3 && a.device != host)});
}

}  // namespace tilewright::test
