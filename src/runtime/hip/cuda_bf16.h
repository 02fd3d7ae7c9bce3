// CUDA's bf16, which HIP 5.2 lacks.
#pragma once

#include <bit>
#include <cstdint>

struct __nv_bfloat16 {
  std::uint16_t bits;
};

constexpr std::uint16_t __bfloat16_as_ushort(__nv_bfloat16 value) { return value.bits; }

constexpr float __bfloat162float(__nv_bfloat16 value) {
  return std::bit_cast<float>(std::uint32_t{value.bits} << 16);
}

constexpr __nv_bfloat16 __float2bfloat16_rn(float value) {
  if (value != value) return {0x7fff};  // Rounding could carry a NaN's bits into an infinity or 0.
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
