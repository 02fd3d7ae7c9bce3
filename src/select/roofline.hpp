// The least work that a product needs, as the start of the cost model.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "core/dtype.hpp"
#include "select/family.hpp"

namespace tilewright {

[[nodiscard]] constexpr double real(std::int64_t value) { return static_cast<double>(value); }

/// Each of A, B and D moved once.
[[nodiscard]] constexpr double bytes_of(const Problem& p) {
  const auto bits_in = [&](const Descriptor& input, std::int64_t rows) {
    return real(input.is_shared ? 1 : p.batch) * real(rows) * input.bits();
  };
  return (bits_in(p.a, p.m) + bits_in(p.b, p.n)) * real(p.k) / 8 +
         real(p.batch) * real(p.m) * real(p.n) * size_of(p.out_dtype);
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

[[nodiscard]] constexpr Estimate slowest(std::initializer_list<Estimate> limits) {
  return std::ranges::max(limits, {}, &Estimate::us);
}

}  // namespace tilewright
