// A brick of a quantised weight: 16 rows by 64 columns. Users store it, so version 1 never changes.
//
//   | codes | scales | zero points |
//
// A brick has its own copy of each scale that it needs, so that one copy brings a whole stage.
//
// The codes are in lane order. For each k16 instruction, lane 4g + t of a warp supplies four pairs:
//
//              columns 2t, 2t+1    columns 2t+8, 2t+9
//   row g          pair 0               pair 2
//   row g + 8      pair 1               pair 3
//
// 4 bits: a lane's 16 bytes are a word for each instruction. Pair i is nibbles i and i + 4, 16 bits
//         apart, so one mask leaves it in the two halves of a register.
// 8 bits: eight rows of an instruction's 16 columns make a core matrix of 128 bytes, in which a
// lane
//         has one word, of pairs 0 and 2 or of 1 and 3. The upper rows' four come first. `ldmatrix`
//         reads those, and `wgmma` can take fp8 codes as they are.
//
// Scales and zero points are by g, then by group, and then rows g and g + 8 side by side. The scale
// of an fp8 block is there four times instead. Whatever lies past the weight's edges decodes to 0.
#pragma once

#include <bit>
#include <cstdint>

#include "core/element.hpp"
#include "core/encoding.hpp"

namespace tilewright::quantized {

/// Scales of nvfp4 are multiplied by this in place of a row's headroom, under any type.
inline constexpr float nvfp4_headroom = 0x1p-8F;

[[nodiscard]] constexpr int default_zero_point(Quantization format) {
  return 1 << (code_bits(format) - 1);
}

[[nodiscard]] constexpr float from_e2m1(unsigned code) {
  const unsigned halves = 0xC8643210U >> code % 8 * 4 & 15U;
  return static_cast<float>(halves) * (code >= 8 ? -0.5F : 0.5F);
}

[[nodiscard]] constexpr float from_e8m0(std::uint32_t byte) {
  return std::bit_cast<float>(byte == 0 ? 1U << 22 : byte << 23);
}

/// `RowScales::headroom`, for a row whose scales have at most this finite magnitude.
[[nodiscard]] constexpr float headroom_of(const Encoding& encoding, float largest_scale) {
  if (encoding.format == Quantization::nvfp4) return 1;
  // A code's magnitude is below 2 to this power.
  const int code_exponent = is_fp8(encoding.format)                  ? 9
                            : encoding.format == Quantization::mxfp4 ? 3
                                                                     : code_bits(encoding.format);
  const int exponent = static_cast<int>(std::bit_cast<std::uint32_t>(largest_scale) >> 23) - 127;
  // Scales that are f16 themselves lose nothing by being small.
  const int most = encoding.scale_dtype == f16 ? 0 : 120;
  const int power = 14 - exponent - code_exponent;
  return std::bit_cast<float>(static_cast<std::uint32_t>((power < most ? power : most) + 127)
                              << 23);
}

/// The tensor cores get a code's level times its group's scale times `into_operand`, rounded once
/// to their type. Their f32 accumulators are then multiplied by `into_sums`.
struct RowFactors {
  float into_operand, into_sums;
};

[[nodiscard]] constexpr RowFactors factors_of(const Encoding& encoding, RowScales row,
                                              DType dtype) {
  if (encoding.format == Quantization::nvfp4) return {nvfp4_headroom, row.scale / nvfp4_headroom};
  if (dtype != f16) return {row.scale, 1};
  // The reciprocal of a power of two.
  return {row.scale * row.headroom,
          std::bit_cast<float>((254U << 23) - std::bit_cast<std::uint32_t>(row.headroom))};
}

/// Where things are in a brick, and what they mean.
struct Brick : Encoding {
  explicit constexpr Brick(const Encoding& encoding) : Encoding(encoding) {}

  /// In codes from the brick's start, the low nibble first.
  [[nodiscard]] constexpr int code_index(int row, int col) const {
    const int lane = row % 8 * 4 + col % 8 / 2;
    const int step = col / 16;
    const int right = col / 8 % 2;
    if (code_bits(format) == 4) return lane * 32 + step * 8 + col % 2 * 4 + right * 2 + row / 8;
    return row / 8 * 512 + step * 128 + lane * 4 + right * 2 + col % 2;
  }

  /// Among the scales, and among the zero points.
  [[nodiscard]] constexpr int group_index(int row, int col) const {
    if (format == Quantization::fp8_block) return 0;
    return (row % 8 * groups + col * groups / cols) * 2 + row / 8;
  }

  [[nodiscard]] constexpr unsigned code(const std::uint8_t* brick, int row, int col) const {
    const int index = code_index(row, col);
    return code_bits(format) == 8 ? brick[index] : brick[index / 2] >> index % 2 * 4 & 15U;
  }

  [[nodiscard]] constexpr int zero_point(const std::uint8_t* brick, int row, int col) const {
    if (!has_zero_points) return default_zero_point(format);
    return brick[code_bytes() + scale_bytes() + group_index(row, col)];
  }

  /// It must have groups.
  [[nodiscard]] __host__ __device__ float scale(const std::uint8_t* brick, int row, int col) const {
    const std::uint8_t* scales = brick + code_bytes();
    const int index = group_index(row, col);
    if (format == Quantization::mxfp4) return from_e8m0(scales[index]);
    return load_element(scales, scale_dtype, index);
  }

  /// A code's value before any scale.
  [[nodiscard]] __host__ __device__ float level(const std::uint8_t* brick, int row, int col) const {
    const unsigned bits = code(brick, row, col);
    if (is_fp8(format)) return from_e4m3(static_cast<std::uint8_t>(bits));
    if (!is_integer(format)) return from_e2m1(bits);
    return static_cast<float>(static_cast<int>(bits) - zero_point(brick, row, col));
  }

  /// An element, rounded once to f32.
  [[nodiscard]] __host__ __device__ float value(const std::uint8_t* brick, RowScales scales,
                                                int row, int col) const {
    const float group = groups == 0 ? 1 : scale(brick, row, col);
    return level(brick, row, col) * group * scales.scale;
  }
};

}  // namespace tilewright::quantized
