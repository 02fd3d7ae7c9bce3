#include "support/reference.hpp"

#include <cmath>
#include <numbers>

#include "support/elements.hpp"
#include "support/for_each.cuh"

namespace tilewright::test {
namespace {

// One f32 operation's relative error: a whole ulp, because tensor cores truncate.
constexpr double ulp = 0x1p-23;

// A float64 sum that knows how far an f32 sum of the same terms, in any order, may be from it.
struct Sum {
  double value = 0;
  double magnitude = 0;
  bool integers = true;

  __host__ __device__ void add(double term) {
    value += term;
    magnitude += fabs(term);
    integers &= term == rint(term);
  }

  [[nodiscard]] __host__ __device__ double error(std::int64_t operations) const {
    return integers && magnitude <= 0x1p24 ? 0 : static_cast<double>(operations) * ulp * magnitude;
  }
};

// The type is a template argument so that the loop has no branch, and its loads can overlap.
template <DType dtype>
__host__ __device__ Sum dot(const Matrix& a, const Matrix& b, Index at) {
  const std::int64_t row = offset_of(a, {at.batch, at.row, 0});
  const std::int64_t col = offset_of(b, {at.batch, 0, at.col});
  Sum sum;
#ifdef __CUDA_ARCH__
#pragma unroll 8
#endif
  for (std::int64_t k = 0; k < a.cols; ++k) {
    sum.add(double{load_element(a.data, dtype, row + (k * a.col_stride))} *
            load_element(b.data, dtype, col + (k * b.row_stride)));
  }
  return sum;
}

__host__ __device__ Sum dot(const Matrix& a, const Matrix& b, Index at) {
  if (a.dtype == f16) return dot<f16>(a, b, at);
  if (a.dtype == bf16) return dot<bf16>(a, b, at);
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

__host__ __device__ float rounded(double value, DType dtype) {
  const auto single = static_cast<float>(value);
  if (dtype == f16) return __half2float(__float2half_rn(single));
  if (dtype == bf16) return __bfloat162float(__float2bfloat16_rn(single));
  return single;
}

struct IsProduct {
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix bias;
  Matrix d;
  double alpha;
  double beta;
  Activation activation;

  __host__ __device__ Verdict operator()(Index at) const {
    const Sum product = dot(a, b, at);
    Sum total;
    total.add(alpha * product.value);
    if (beta != 0) total.add(beta * load(c, at));
    if (bias.data != nullptr) total.add(load(bias, at));

    double error = (fabs(alpha) * product.error(a.cols)) + total.error(3);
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
                           const Options& options) {
  return list_faults(d, IsProduct{.a = a,
                                  .b = b,
                                  .c = options.c.value_or(Matrix{}),
                                  .bias = as_row(options.bias.value_or(Vector{})),
                                  .d = d,
                                  .alpha = options.alpha,
                                  .beta = options.beta,
                                  .activation = options.activation});
}

}  // namespace tilewright::test
