// A table as kernels see it, and the values in its rows.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/element.hpp"
#include "core/integer.hpp"
#include "tilewright/embedding.hpp"

namespace tilewright::embedding {

inline constexpr std::int64_t max_features = 1 << 20;
inline constexpr std::int64_t max_dim = 1 << 28;
inline constexpr std::int64_t max_rows = UINT32_MAX;  ///< Rows pass between lanes as 32 bits.
inline constexpr std::uint32_t no_row = UINT32_MAX;

/// Where the parts of a row lie, in bytes.
struct RowLayout {
  constexpr RowLayout(Format format, int dim) {
    const bool is_fbgemm = format == Format::fbgemm_int8 || format == Format::fbgemm_int4;
    const bool is_int8 = format == Format::fbgemm_int8 || format == Format::torch_int8;
    const bool is_int4 = format == Format::fbgemm_int4 || format == Format::torch_int4;
    if (format == Format::f32 || format == Format::torch_int8) dtype = f32;
    if (format == Format::bf16) dtype = bf16;
    const int float_bytes = dtype == f32 ? 4 : 2;
    item_bits = is_int8 ? 8 : is_int4 ? 4 : 8 * float_bytes;
    items_at = is_fbgemm ? 2 * float_bytes : 0;
    scale_at = is_fbgemm ? 0 : bytes_of(dim);
    used_bytes = bytes_of(dim) + (is_quantized() ? 2 * float_bytes : 0);
    padded_bytes = round_up(used_bytes, is_fbgemm ? 16 : 1);
  }

  [[nodiscard]] constexpr bool is_quantized() const { return item_bits < 16; }

  [[nodiscard]] constexpr int bytes_of(int items) const {
    return item_bits == 4 ? ceil_div(items, 2) : items * (item_bits / 8);
  }

  DType dtype = f16;  ///< Of the items, or of a quantised row's scale and bias.
  int item_bits = 0;
  int items_at = 0;
  int scale_at = 0;  ///< The bias follows.
  int used_bytes = 0;
  int padded_bytes = 0;
};

/// What turns a row's codes into values.
struct Affine {
  /// From a scale and a bias at any alignment.
  __host__ __device__ static Affine at(const std::byte* scale, DType dtype) {
    if (dtype == f32) {
      Affine affine;
      memcpy(&affine, scale, sizeof(affine));
      return affine;
    }
    std::uint16_t halves[2];
    memcpy(halves, scale, sizeof(halves));
    return {__half2float(__half_raw{halves[0]}), __half2float(__half_raw{halves[1]})};
  }

  [[nodiscard]] __host__ __device__ float value_of(float code) const {
    return fmaf(code, scale, bias);
  }

  float scale;
  float bias;
};

/// A valid table's rows.
struct Rows {
  explicit Rows(const Table& table)
      : layout(table.format, static_cast<int>(table.dim)),
        data(static_cast<std::byte*>(const_cast<void*>(table.data))),
        count(static_cast<std::uint32_t>(table.rows)),
        stride(static_cast<std::uint32_t>(table.row_stride_bytes != 0 ? table.row_stride_bytes
                                                                      : layout.padded_bytes)),
        dim(static_cast<int>(table.dim)) {}

  [[nodiscard]] constexpr std::byte* operator[](std::uint32_t row) const {
    return data + std::uint64_t{row} * stride;
  }

  /// The bytes of a row that are the table's. A tight stride may cut the padding short.
  [[nodiscard]] constexpr int owned_bytes() const {
    const auto padded = static_cast<std::uint32_t>(layout.padded_bytes);
    return static_cast<int>(stride < padded ? stride : padded);
  }

  [[nodiscard]] __host__ __device__ float value(std::uint32_t row, int column) const {
    const std::byte* start = (*this)[row];
    if (!layout.is_quantized()) return load_output_element(start, layout.dtype, column);
    const int bit = column % 2 * layout.item_bits % 8;
    const auto byte = static_cast<std::uint32_t>(
        start[layout.items_at + (layout.item_bits == 4 ? column / 2 : column)]);
    return Affine::at(start + layout.scale_at, layout.dtype)
        .value_of(static_cast<float>(byte >> bit & ((1U << layout.item_bits) - 1)));
  }

  RowLayout layout;
  std::byte* data;
  std::uint32_t count;
  std::uint32_t stride;
  int dim;
};

struct Feature {
  Rows rows;
  std::uint32_t padding = no_row;
  int table = 0;
  int column = 0;  ///< Its first in the output.
};

}  // namespace tilewright::embedding
