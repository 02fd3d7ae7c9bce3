// Integer helpers for host and device code.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <type_traits>

namespace tilewright {

template <std::integral T>
[[nodiscard]] constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
[[nodiscard]] constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Division by a fixed positive number, as a multiply and a shift. A GPU has no divider, and the
/// routine that stands in for one takes over a hundred cycles.
class Divisor {
 public:
  explicit constexpr Divisor(int value)
      : value_(value),
        shift_(static_cast<int>(std::bit_width(static_cast<unsigned>(value - 1)))),
        multiplier_(static_cast<std::uint32_t>(ceil_div(1ULL << (31 + shift_), value))) {}

  [[nodiscard]] constexpr int value() const { return value_; }

  /// Exact for every dividend that is not negative.
  friend constexpr int operator/(int dividend, const Divisor& divisor) {
    const std::uint64_t doubled = static_cast<std::uint32_t>(dividend) * 2U;
    return static_cast<int>(static_cast<std::uint32_t>(doubled * divisor.multiplier_ >> 32) >>
                            divisor.shift_);
  }

  friend constexpr int operator%(int dividend, const Divisor& divisor) {
    return dividend - dividend / divisor * divisor.value_;
  }

 private:
  int value_;
  int shift_;
  std::uint32_t multiplier_;
};

}  // namespace tilewright
