// Random inputs, and the check of results against a float64 reference.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdint>

#include "tilewright/view.hpp"

namespace tilewright::cli {

/// One element of the reference.
struct Expected {
  double value = 0;
  double magnitude = 0;  ///< The sum of its terms' absolute values, which scales their error.

  __host__ __device__ void add(double a, double b) {
    value += a * b;
    magnitude += fabs(a) * fabs(b);
  }

  [[nodiscard]] __host__ __device__ Expected times(double scale) const {
    return {value * scale, magnitude * fabs(scale)};
  }
};

/// How far an element may be from the reference.
struct Tolerance {
  double of_magnitude = 0;
  double of_value = 0;
  double underflow = 0;
  double overflow = INFINITY;  ///< A value this large may round to infinity.

  /// False for NaN.
  [[nodiscard]] __host__ __device__ bool admits(double result, Expected expected) const {
    const double bound =
        (of_magnitude * expected.magnitude) + (of_value * fabs(expected.value)) + underflow;
    if (result == INFINITY) return expected.value + bound >= overflow;
    if (result == -INFINITY) return bound - expected.value >= overflow;
    return fabs(result - expected.value) <= bound;
  }
};

/// The largest relative error of rounding to nearest.
[[nodiscard]] constexpr double unit_roundoff(DType dtype) {
  if (dtype == f32) return 0x1p-24;
  return dtype == f16 ? 0x1p-11 : 0x1p-8;
}

/// Of so many random terms in an f32 accumulator, as a share of their magnitude. Each addition errs
/// by at most two roundoffs, and may do so in one direction, since tensor cores truncate.
[[nodiscard]] inline double f32_accumulation_error(std::int64_t terms) {
  return 8 * std::sqrt(static_cast<double>(terms)) * unit_roundoff(f32);
}

/// For an accumulator with this error, which is then rounded to nearest.
[[nodiscard]] inline Tolerance rounded_once(double error, DType result) {
  const double rounding = unit_roundoff(result);
  Tolerance tolerance{.of_magnitude = error * (1 + rounding), .of_value = rounding};
  if (result == f16) {
    tolerance.underflow = 0x1p-25;
    tolerance.overflow = 65504;
  }
  return tolerance;
}

/// The elements outside a tolerance. The types are those of CUDA's 64-bit atomics.
struct Mismatches {
  unsigned long long count = 0;      // NOLINT(google-runtime-int)
  unsigned long long first = ~0ULL;  // NOLINT(google-runtime-int)
};

/// Standard normal values, which depend on the seed and the index alone, times `scale`.
void fill_normal(Device device, void* data, DType dtype, std::int64_t size, std::uint64_t seed,
                 float scale = 1);

/// Compares every element of a dense row-major matrix, after all earlier work.
[[nodiscard]] Mismatches compare(const Matrix& result, const Expected* expected,
                                 const Tolerance& tolerance);

/// Of an array on the host.
[[nodiscard]] float element_at(const void* data, DType dtype, std::int64_t index);

/// The small ordinary kernel that keeps calls apart.
void launch_spacer();

}  // namespace tilewright::cli
