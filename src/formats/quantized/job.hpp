// The kinds of pass over a quantised weight, and what they work on.
#pragma once

#include <algorithm>
#include <cstdint>

#include "formats/quantized/brick.hpp"
#include "formats/quantized/stored.hpp"

namespace tilewright::quantized {

/// A pass is a number of items that can run in any order. These are listed by what an item is.
enum class Pass : std::uint8_t {
  // A lane's share of a brick.
  check_weight,
  round_codes,
  unpack_values,
  check_codes,
  pack_codes,
  unpack_codes,
  verify_codes,
  // A row, of whole strips.
  measure_rows,
  close_rows,
  check_scales,
  pack_scales,
  unpack_scales,
  verify_scales,
  // A group, or a block of fp8_block.
  choose_scales,
  // An expert.
  choose_global_scales,
  // A page.
  sum_pages,
  verify_pages,
};

inline constexpr int brick_lanes = 32;

struct Job {
  Job(const Shape& its_shape, std::int64_t groups, const void* data)
      : shape(its_shape),
        layout(shape),
        brick(layout.encoding),
        group_count(groups),
        group_width(group_cols(shape)),
        group_height(brick.format == Quantization::fp8_block ? scale_block : 1),
        stored(static_cast<std::uint8_t*>(const_cast<void*>(data))) {}

  [[nodiscard]] constexpr std::int64_t padded_rows() const {
    return layout.grid.strips * Brick::rows;
  }
  [[nodiscard]] constexpr std::int64_t padded_cols() const {
    return layout.grid.depth * Brick::cols;
  }
  /// Of one expert's array of scales.
  [[nodiscard]] constexpr std::int64_t scale_rows() const {
    return group_height == 1 ? shape.rows : ceil_div(shape.rows, scale_block);
  }

  [[nodiscard]] constexpr std::int64_t items(Pass pass) const {
    if (pass >= Pass::sum_pages) return layout.pages;
    if (layout.experts == 0 || shape.rows == 0) return 0;
    if (pass == Pass::choose_global_scales) return layout.experts;
    if (pass == Pass::choose_scales) return layout.experts * scale_rows() * group_count;
    if (pass >= Pass::measure_rows) return layout.experts * padded_rows();
    return layout.experts * layout.grid.strips * layout.grid.depth * brick_lanes;
  }

  template <class T>
  [[nodiscard]] __host__ __device__ T* section(std::int64_t offset) const {
    return reinterpret_cast<T*>(stored + offset);
  }

  Shape shape;
  Layout layout;
  Brick brick;
  std::int64_t group_count, group_width;
  int group_height;
  std::uint8_t* stored;
  Matrix dense{};  ///< What is quantised, or unpacked into.
  Codes parts{};   ///< What is packed, or unpacked into.
};

}  // namespace tilewright::quantized
