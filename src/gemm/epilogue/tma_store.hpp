// The host's side of the TMA store: how D and C are cut into boxes, and how those lie in buffers.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <cstdint>

#include "formats/slab.hpp"
#include "gemm/epilogue/staged_vectors.hpp"
#include "gemm/epilogue/subtiles.hpp"
#include "gemm/mainloop/pipeline.hpp"
#include "runtime/tensor_map.hpp"

namespace tilewright {

/// A box holds 64 rows by `width` columns of accumulators as lines of D, each swizzled at its own
/// width. Transposed in f32, a line would be too wide for that, so the box is two panels.
struct BoxLayout {
  static constexpr int panel_rows = slab_bytes / sizeof(float);
  static constexpr int panel_bytes = subtile_n * slab_bytes;

  constexpr BoxLayout() = default;
  constexpr BoxLayout(int width, DType dtype, bool transposed)
      : bytes(subtile_m * width * size_of(dtype)),
        panels(transposed && dtype == f32 ? 2 : 1),
        row_bytes_(transposed ? size_of(dtype) : width * size_of(dtype)),
        col_bytes_(transposed ? slab_bytes : size_of(dtype)),
        panel_gap_(panels > 1 ? panel_bytes - slab_bytes : 0),
        swizzle_(std::max(row_bytes_, col_bytes_) - 16) {
    right_1 = offset_of(0, 1);
    right_8 = offset_of(0, 8);
    down_8 = offset_of(8, 0);
  }

  /// Offsets of rows and columns that share no bit add up by XOR, as the swizzle is linear.
  [[nodiscard]] constexpr int offset_of(unsigned row, unsigned col) const {
    const unsigned plain = row * row_bytes_ + col * col_bytes_ + row / panel_rows * panel_gap_;
    return static_cast<int>(plain ^ (plain >> 3 & swizzle_));
  }

  int bytes = 0;
  int panels = 1;
  int right_1 = 0, right_8 = 0, down_8 = 0;  ///< The offsets of such steps.

 private:
  int row_bytes_ = 0, col_bytes_ = 0, panel_gap_ = 0, swizzle_ = 0;
};

/// For an output that `has_aligned_output`. Each pair is for whole boxes, and for the half subtile
/// in which a tile may end.
struct TmaStorePlan {
  /// How the consumers go through a tile. A branch costs a lone warp as much as 70 instructions, so
  /// the common cases have straight-line code.
  // NOLINTNEXTLINE(performance-enum-size): a word needs no load of its own.
  enum class Route : std::int32_t {
    plain,               ///< A 16-bit output, and no term or activation.
    in_passes,           ///< Each step of the epilogue over all the accumulators, if there is no C.
    with_c,              ///< C and a bias, with no activation.
    subtile_by_subtile,  ///< Anything.
  };

  /// Of a warpgroup.
  struct Part {
    int rows, cols;      ///< Of a tile's accumulators.
    int subtiles_a_box;  ///< In a 16-bit type.
    bool is_split;       ///< It finishes only some subtiles.
    bool c_has_scales;   ///< Its `with_c` code is for calls that have scales.
    int room;            ///< Bytes for its buffers, and then its vectors.
  };

  /// One that is not used.
  TmaStorePlan() = default;

  TmaStorePlan(const TileEpilogue& e, std::int64_t batch, Part part)
      : dtype(e.d.dtype),
        is_transposed(e.is_transposed ? 1 : 0),
        reads_c(e.terms[Term::c].data != nullptr ? 1 : 0),
        c_per_batch(e.terms[Term::c].batch_stride != 0 ? 1 : 0),
        vectors(e, part.rows),
        vectors_offset(part.room - vectors.bytes()) {
    if (e.d.dtype != f32 && !part.is_split) subtiles_a_box = part.subtiles_a_box;
    const bool is_plain = dtype != f32 && vectors.bytes() == 0 && e.activation == Activation::none;
    if (reads_c == 0) route = is_plain ? Route::plain : Route::in_passes;
    if (reads_c != 0 && e.has_scales() == part.c_has_scales && e.activation == Activation::none)
      route = Route::with_c;
    if (part.is_split) route = Route::subtile_by_subtile;
    for (int half = 0; half <= (part.cols % subtile_n == 0 ? 0 : 1); ++half) {
      const int width = subtiles_a_box * subtile_n >> half;
      layouts[half] = BoxLayout(width, e.d.dtype, e.is_transposed);
      const auto map_of = [&](const Operand& matrix) {
        const int rows = subtile_m / layouts[half].panels;
        return runtime::make_tensor_map(
            {.data = matrix.data,
             .dtype = matrix.dtype,
             .sizes = {e.n, e.m, matrix.batch_stride != 0 ? batch : 1},
             .strides = {matrix.row_stride, matrix.batch_stride},
             .box = {e.is_transposed ? rows : width, e.is_transposed ? width : rows, 1}});
      };
      d_maps[half] = map_of(e.d);
      if (e.terms[Term::c].data != nullptr) c_maps[half] = map_of(e.terms[Term::c]);
    }
    buffers = {.stage_bytes = layouts[0].bytes,
               .stages = std::min(vectors_offset / layouts[0].bytes, +Pipeline::max_stages)};
  }

  [[nodiscard]] constexpr bool is_used() const { return buffers.stages > 0; }

  CUtensorMap d_maps[2], c_maps[2];
  // What the plain route reads comes first, in one line of the constant cache.
  Route route = Route::subtile_by_subtile;
  DType dtype = f32;
  int is_transposed = 0;
  Pipeline buffers;
  BoxLayout layouts[2];
  int reads_c = 0, c_per_batch = 0;
  int subtiles_a_box = 1;
  StagedVectors vectors;
  int vectors_offset = 0;
};

}  // namespace tilewright
