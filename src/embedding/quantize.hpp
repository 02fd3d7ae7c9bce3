// Quantising a row, in PyTorch's formats to its very bytes. The host and the GPU run the same code.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "embedding/table.hpp"

namespace tilewright::embedding {

/// Why a row cannot be quantised, as one number that is larger for an earlier row.
struct RowFlaw {
  [[nodiscard]] static constexpr RowFlaw of(std::uint32_t row, bool is_finite) {
    return {2 * std::uint64_t{no_row - row} + (is_finite ? 1 : 0)};
  }

  explicit constexpr operator bool() const { return rank != 0; }
  [[nodiscard]] constexpr std::uint64_t row() const { return no_row - rank / 2; }
  [[nodiscard]] constexpr bool is_finite() const { return rank % 2 == 1; }

  std::uint64_t rank = 0;
};

/// Each call does the part of a row that falls to one of `lanes`. `across(value, combine)` joins
/// their values.
struct Quantizer {
  [[nodiscard]] __host__ __device__ RowFlaw flaw_in(std::uint32_t row, int lane, int lanes,
                                                    const auto& across) const {
    const Grid grid = grid_of(row, lane, lanes, across);
    return grid.fits ? RowFlaw() : RowFlaw::of(row, grid.is_finite);
  }

  /// A row with a flaw will read as NaN.
  __host__ __device__ void write_row(std::uint32_t row, int lane, int lanes,
                                     const auto& across) const {
    const Grid grid = grid_of(row, lane, lanes, across);
    const RowLayout& layout = rows.layout;
    const auto code_at = [&](int column) {
      return column < rows.dim ? grid.code_of(value_at(row, column)) : 0;
    };
    for (int at = lane; at < rows.owned_bytes(); at += lanes) {
      const int item = at - layout.items_at;
      std::uint64_t byte = 0;
      if (at >= layout.scale_at && at < layout.scale_at + (layout.dtype == f32 ? 8 : 4)) {
        byte = grid.fits ? grid.stored >> 8 * (at - layout.scale_at) : 0xff;
      } else {
        byte =
            layout.item_bits == 8 ? code_at(item) : code_at(2 * item) | code_at(2 * item + 1) << 4;
      }
      rows[row][at] = static_cast<std::byte>(byte);
    }
  }

  Matrix values;
  Rows rows;

 private:
  /// The values that a row's codes stand for.
  struct Grid {
    __host__ __device__ Grid(float least, float greatest, const RowLayout& layout)
        : top(static_cast<float>((1 << layout.item_bits) - 1)),
          bias(least),
          is_finite(greatest < INFINITY) {
      if (layout.dtype == f32) {
        const Affine affine{(greatest - least) / top, bias};
        memcpy(&stored, &affine, sizeof(affine));
        inverse_scale = top / (greatest - least + 1e-8F);
        fits = is_finite && affine.scale < INFINITY;
        return;
      }
      // Codes are chosen for the scale and the bias as they are stored.
      bias = __half2float(__float2half_rn(least));
      float scale = (greatest - bias) / top;
      // A subnormal scale is coarse, and one that was rounded down would clip the row. Only
      // FBGEMM's formats, which put it first, are free to differ from PyTorch in this.
      if (layout.scale_at == 0 && scale < 0x1p-14F) scale = ceilf(scale * 0x1p24F) * 0x1p-24F;
      scale = __half2float(__float2half_rn(scale));
      if (scale == 0) scale = 1;
      stored = __half_as_ushort(__float2half_rn(scale)) |
               std::uint64_t{__half_as_ushort(__float2half_rn(bias))} << 16;
      inverse_scale = 1 / scale;
      fits = is_finite && fabsf(bias) < INFINITY && fabsf(scale) < INFINITY;
    }

    [[nodiscard]] __host__ __device__ std::uint32_t code_of(float value) const {
      const float code = rintf((value - bias) * inverse_scale);
      return static_cast<std::uint32_t>(fminf(fmaxf(code, 0), top));
    }

    float top;
    float bias;
    float inverse_scale = 0;
    std::uint64_t stored = 0;
    bool is_finite;
    bool fits = false;
  };

  [[nodiscard]] __host__ __device__ float value_at(std::uint32_t row, int column) const {
    return load_output_element(values.data, values.dtype,
                               row * values.row_stride + column * values.col_stride);
  }

  [[nodiscard]] __host__ __device__ Grid grid_of(std::uint32_t row, int lane, int lanes,
                                                 const auto& across) const {
    float least = INFINITY;
    float greatest = -INFINITY;
    for (int column = lane; column < rows.dim; column += lanes) {
      const float value = value_at(row, column);
      least = fminf(least, value);
      greatest = fmaxf(greatest, fabsf(value) < INFINITY ? value : INFINITY);  // NaN too.
    }
    return {across(least, [](float a, float b) { return fminf(a, b); }),
            across(greatest, [](float a, float b) { return fmaxf(a, b); }), rows.layout};
  }
};

}  // namespace tilewright::embedding
