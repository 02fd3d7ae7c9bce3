// Choosing scales and codes. No product that rounds feeds a sum here, so fusing the two changes
// nothing, and the host and a GPU agree on every bit.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "formats/quantized/brick.hpp"

namespace tilewright::quantized {

inline constexpr float largest_float = std::numeric_limits<float>::max();
inline constexpr float largest_e4m3 = 448, largest_e2m1 = 6;

/// Below 2^119, no code times its scale overflows.
inline constexpr float largest_integer_scale = 0x1.FFFFFEp118F;

/// What a group's columns share, as it is stored.
struct Group {
  std::uint32_t scale_bits = 0;
  int zero_point = 0;  ///< 0 if the scheme has none.

  friend constexpr bool operator==(const Group&, const Group&) = default;
};

[[nodiscard]] __host__ __device__ inline float from_bits_of(DType dtype, std::uint32_t bits) {
  if (dtype == e4m3) return from_e4m3(static_cast<std::uint8_t>(bits));
  if (dtype == f16) return __half2float(__half_raw{static_cast<std::uint16_t>(bits)});
  return std::bit_cast<float>(dtype == bf16 ? bits << 16 : bits);
}

[[nodiscard]] __host__ __device__ inline float scale_of(const Encoding& encoding, Group group) {
  return encoding.format == Quantization::mxfp4
             ? from_e8m0(group.scale_bits)
             : from_bits_of(encoding.scale_dtype, group.scale_bits);
}

[[nodiscard]] __host__ __device__ inline bool is_valid_scale(const Encoding& encoding,
                                                             float scale) {
  return fabsf(scale) <= (is_integer(encoding.format) ? +largest_integer_scale : +largest_float);
}

[[nodiscard]] constexpr unsigned largest_code(Quantization format) {
  return (1U << code_bits(format)) - 1;
}

[[nodiscard]] constexpr bool is_valid_code(Quantization format, unsigned code) {
  return is_fp8(format) ? (code & 0x7FU) != 0x7F : code <= largest_code(format);
}

/// The code of 0.
[[nodiscard]] constexpr int zero_code(const Encoding& encoding, Group group) {
  if (encoding.has_zero_points) return group.zero_point;
  return is_integer(encoding.format) ? default_zero_point(encoding.format) : 0;
}

/// The largest magnitude that a scheme's scales are sure to reach.
[[nodiscard]] constexpr float largest_weight(const Encoding& encoding) {
  if (!is_integer(encoding.format)) return largest_float;
  const float scale = encoding.scale_dtype == f16 ? 65504 : 0x1.FEp118F;
  return scale * static_cast<float>(largest_code(encoding.format)) / 2;
}

/// The largest float that is still finite when it is rounded to the type.
[[nodiscard]] constexpr float ceiling_of(DType dtype) {
  return dtype == f16 ? 0x1.FFDFFEp15F : dtype == bf16 ? 0x1.FEFFFEp127F : +largest_float;
}

/// For magnitudes below 2^22. The sum has no bits left for a fraction.
[[nodiscard]] constexpr int round_to_even(float value) {
  constexpr float offset = 0x1.8p23F;
  return std::bit_cast<int>(value + offset) - std::bit_cast<int>(offset);
}

/// The bits of the e4m3 or e2m1 that is nearest to a magnitude, with ties to even. It saturates.
[[nodiscard]] __host__ __device__ inline unsigned nearest_float(bool is_e4m3, float magnitude) {
  const int mantissa_bits = is_e4m3 ? 3 : 1, least_exponent = is_e4m3 ? -6 : 0;
  const float held = std::min(magnitude, is_e4m3 ? +largest_e4m3 : +largest_e2m1);
  const int exponent = std::max((std::bit_cast<int>(held) >> 23) - 127, least_exponent);
  const float steps = held * std::bit_cast<float>((127 + mantissa_bits - exponent) << 23);
  // The leading 1 of the steps, and any carry, add to the exponent's field.
  return ((exponent - least_exponent) << mantissa_bits) + round_to_even(steps);
}

/// For e4m3, the value must not be negative.
[[nodiscard]] __host__ __device__ inline std::uint32_t nearest_bits(DType dtype, float value) {
  if (dtype == e4m3) return nearest_float(true, value);
  if (dtype == f16) return __half_as_ushort(__float2half_rn(value));
  if (dtype == bf16) return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  return std::bit_cast<std::uint32_t>(value);
}

/// The bits of the scale with which `levels` steps cover `span`. A subnormal one rounds up, as it
/// has too few bits to come close, and so only a span of 0 has a scale of 0.
[[nodiscard]] __host__ __device__ inline std::uint32_t nearest_scale(DType dtype, float span,
                                                                     float levels) {
  if (span == 0) return 0;
  const std::uint32_t bits = nearest_bits(dtype, span / levels);
  const float least_normal = dtype == e4m3 ? 0x1p-6F : dtype == f16 ? 0x1p-14F : 0x1p-126F;
  const float scale = from_bits_of(dtype, bits);
  return scale < least_normal && scale * levels < span ? bits + 1 : bits;
}

/// The least and the greatest of some values and 0.
struct Extremes {
  constexpr void add(float value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  [[nodiscard]] constexpr float magnitude() const { return std::max(high, -low); }

  float low = 0, high = 0;
};

[[nodiscard]] __host__ __device__ inline float choose_global_scale(float magnitude) {
  return std::bit_cast<float>(nearest_scale(f32, magnitude, largest_e2m1 * largest_e4m3));
}

[[nodiscard]] __host__ __device__ inline Group choose_group(const Encoding& encoding,
                                                            Extremes values, float global_scale) {
  const float magnitude = values.magnitude();
  if (encoding.format == Quantization::mxfp4) {
    // The OCP's rule takes the exponent as it is, and so clips up to 8 to 6. Rounding to e2m1's one
    // bit of mantissa first, as torchao's EVEN does, clips by no more than half a step.
    const int exponent = (std::bit_cast<int>(magnitude) + (1 << 21)) >> 23;
    return {static_cast<std::uint32_t>(std::max(exponent - 2, 0))};
  }
  if (encoding.format == Quantization::nvfp4)
    return {nearest_scale(e4m3, magnitude, largest_e2m1 * global_scale)};
  if (is_fp8(encoding.format)) return {nearest_scale(f32, magnitude, largest_e4m3)};

  const auto steps = static_cast<float>(largest_code(encoding.format));
  if (!encoding.has_zero_points) return {nearest_scale(encoding.scale_dtype, magnitude, steps / 2)};
  Group group{nearest_scale(encoding.scale_dtype, values.high - values.low, steps)};
  if (values.low < 0) {
    group.zero_point = round_to_even(std::min(-values.low / scale_of(encoding, group), steps));
  }
  return group;
}

/// Between a group's codes and their values.
struct Coder {
  /// As `Brick::value` has it.
  [[nodiscard]] __host__ __device__ float decode(unsigned code) const {
    const float level = is_integer(format) ? static_cast<float>(static_cast<int>(code) - zero)
                        : is_fp8(format)   ? from_bits_of(e4m3, code)
                                           : from_e2m1(code);
    return level * scale * global_scale;
  }

  /// The nearest code, or the next towards 0 if that would overflow `dtype`.
  [[nodiscard]] __host__ __device__ unsigned encode(float value, DType dtype) const {
    if (scale == 0) return zero;
    const unsigned code = nearest_code(value / global_scale / scale);
    // Rounding at most doubles a value, so few need to be decoded again.
    const float ceiling = ceiling_of(dtype);
    if (fabsf(value) < ceiling / 4 || fabsf(decode(code)) <= ceiling) return code;
    return is_integer(format) && value < 0 ? code + 1 : code - 1;
  }

  [[nodiscard]] __host__ __device__ unsigned nearest_code(float level) const {
    if (is_integer(format)) {
      const int code = zero + round_to_even(std::min(std::max(level, -256.F), 256.F));
      return std::min(std::max(code, 0), static_cast<int>(largest_code(format)));
    }
    const unsigned sign = std::bit_cast<std::uint32_t>(level) >> 31;
    return sign << (code_bits(format) - 1) | nearest_float(is_fp8(format), fabsf(level));
  }

  Quantization format;
  int zero;
  float scale, global_scale;
};

}  // namespace tilewright::quantized
