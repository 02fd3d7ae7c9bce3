// The least work that a product needs, as the start of every family's estimate.
#pragma once

#include "core/dtype.hpp"
#include "select/family.hpp"

namespace tilewright {

[[nodiscard]] constexpr double real(std::int64_t value) { return static_cast<double>(value); }

/// Each of A, B and D moved once.
[[nodiscard]] constexpr double bytes_of(const Problem& p) {
  return real(p.batch) * ((real(p.m) + real(p.n)) * real(p.k) * size_of(p.dtype) +
                          real(p.m) * real(p.n) * size_of(p.out_dtype));
}

[[nodiscard]] constexpr double flops_of(const Problem& p) {
  return 2 * real(p.batch) * real(p.m) * real(p.n) * real(p.k);
}

[[nodiscard]] constexpr double transfer_us(double bytes, double gb_per_s) {
  return bytes / gb_per_s / 1e3;
}

[[nodiscard]] constexpr double compute_us(double flops, double tflops) {
  return flops / tflops / 1e6;
}

[[nodiscard]] constexpr Estimate slower(const Estimate& first, const Estimate& second) {
  return second.us > first.us ? second : first;
}

}  // namespace tilewright
