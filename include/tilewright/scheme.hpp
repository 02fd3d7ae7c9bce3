// How a weight is quantised. quantized.hpp makes and multiplies such weights.
#pragma once

#include <cstdint>

#include "tilewright/view.hpp"

namespace tilewright {

/// A value is (code - zero point) x scale, or code x scale where the code is a float.
enum class Quantization : std::uint8_t {
  int4,
  int8,
  fp8,        ///< e4m3 codes, and an f32 scale for each row.
  fp8_block,  ///< e4m3 codes, and an f32 scale for each block of 128 x 128.
  mxfp4,      ///< e2m1 codes, and a power of two (e8m0) for each 32 columns.
  nvfp4,      ///< e2m1 codes, an e4m3 scale for each 16 columns, and a global one in f32.
};

namespace quantized {

/// Only int4 and int8 have choices. The other formats must leave them at their defaults.
struct Scheme {
  Quantization format = Quantization::int4;
  int group_size = 0;            ///< Columns that share a scale: a multiple of 32, or 0 for all.
  bool has_zero_points = false;  ///< Otherwise each is 8 in int4, and 128 in int8.
  DType scale_dtype = f16;       ///< f16, bf16 or f32.
  bool is_reordered = false;     ///< Act-order: a group's columns need not be neighbours.

  friend constexpr bool operator==(const Scheme&, const Scheme&) = default;
};

}  // namespace quantized
}  // namespace tilewright
