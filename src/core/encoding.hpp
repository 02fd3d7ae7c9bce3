// What a quantised weight's bricks hold, and what lies beside them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/dtype.hpp"
#include "tilewright/scheme.hpp"

namespace tilewright {

/// In the order of `Quantization`.
inline constexpr auto quantization_names =
    std::to_array<std::string_view>({"int4", "int8", "fp8", "fp8_block", "mxfp4", "nvfp4"});

[[nodiscard]] constexpr std::string_view name_of(Quantization format) {
  const auto index = static_cast<std::size_t>(format);
  return index < quantization_names.size() ? quantization_names.at(index) : "an unknown format";
}

[[nodiscard]] constexpr std::optional<Quantization> quantization_named(std::string_view name) {
  for (std::size_t i = 0; i < quantization_names.size(); ++i) {
    if (quantization_names.at(i) == name) return static_cast<Quantization>(i);
  }
  return std::nullopt;
}

[[nodiscard]] constexpr bool is_integer(Quantization format) {
  return format == Quantization::int4 || format == Quantization::int8;
}

[[nodiscard]] constexpr bool is_fp8(Quantization format) {
  return format == Quantization::fp8 || format == Quantization::fp8_block;
}

[[nodiscard]] constexpr int code_bits(Quantization format) {
  return format == Quantization::int8 || is_fp8(format) ? 8 : 4;
}

/// The side of one of fp8_block's blocks.
inline constexpr int scale_block = 128;

/// The sizes of a brick's parts, in bytes. formats/quantized/brick.hpp has their order.
struct Encoding {
  static constexpr int rows = 16;
  static constexpr int cols = 64;
  /// int8 in groups of 32, with f32 scales and zero points.
  static constexpr int most_bytes = rows * (cols + 2 * 5);

  constexpr Encoding() : Encoding(quantized::Scheme{}) {}
  explicit constexpr Encoding(const quantized::Scheme& scheme)
      : format(scheme.format),
        scale_dtype(is_integer(format) ? scheme.scale_dtype
                    : is_fp8(format)   ? f32
                                       : e4m3),
        groups(groups_of(scheme)),
        has_zero_points(scheme.has_zero_points),
        code_bytes_(rows * cols * code_bits(format) / 8),
        scale_bytes_(format == Quantization::fp8_block ? 16 : rows * groups * size_of(scale_dtype)),
        bytes_(code_bytes_ + scale_bytes_ + zero_point_bytes()) {}

  [[nodiscard]] constexpr int code_bytes() const { return code_bytes_; }
  [[nodiscard]] constexpr int scale_bytes() const { return scale_bytes_; }
  [[nodiscard]] constexpr int zero_point_bytes() const {
    return has_zero_points ? rows * groups : 0;
  }
  [[nodiscard]] constexpr int bytes() const { return bytes_; }

  friend constexpr bool operator==(const Encoding&, const Encoding&) = default;

  Quantization format;
  DType scale_dtype;    ///< e4m3 stands for e8m0 too.
  std::uint8_t groups;  ///< In a row of a brick. With none, the row's own scale serves.
  bool has_zero_points;

 private:
  static constexpr std::uint8_t groups_of(const quantized::Scheme& scheme) {
    switch (scheme.format) {
      case Quantization::int8:
        if (scheme.group_size == 0 && !scheme.has_zero_points) return 0;
        [[fallthrough]];
      case Quantization::int4:
        return scheme.group_size % cols == 0 ? 1 : 2;
      case Quantization::fp8:
        return 0;
      case Quantization::fp8_block:
        return 1;
      case Quantization::mxfp4:
        return 2;
      case Quantization::nvfp4:
        return 4;
    }
    __builtin_unreachable();  // Validation refuses any other value first.
  }

  int code_bytes_, scale_bytes_,
      bytes_;  // Worked out on the host, since kernels ask at every step.
};

/// What a row has beside its bricks.
struct alignas(8) RowScales {
  /// The row's own, where bricks have none; nvfp4's global one; and otherwise 1.
  float scale;
  /// A power of two that brings the row's values to the top of f16's range, where none overflows
  /// and the small ones keep their bits. The f32 accumulators are divided by it again.
  float headroom;
};

/// All that it takes to decode a quantised weight's bricks.
struct Codebook {
  Encoding encoding{};
  const RowScales* rows = nullptr;  ///< For whole strips.
};

/// How the tokens must be rearranged for a reordered weight.
struct Gather {
  const std::int32_t* order = nullptr;  ///< Their column for each of the weight's, or -1 for zero.
  std::int64_t stored_cols = 0;
};

}  // namespace tilewright
