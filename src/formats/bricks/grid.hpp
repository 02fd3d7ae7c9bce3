// A packed weight is cut into bricks, each one strip by one slab: what a warp multiplies at a time.
//
//              K ->
//   strip 0  | brick 0 | brick 1 | brick 2 |     Bricks lie strip after strip, and along K within a
//   strip 1  | brick 3 | brick 4 | brick 5 |     strip. Only the format knows what is inside one.
#pragma once

#include <cstdint>

#include "core/integer.hpp"
#include "formats/input.hpp"
#include "formats/slab.hpp"

namespace tilewright {

/// Where the bricks of a whole weight lie. Offsets are in bytes.
struct BrickGrid {
  constexpr BrickGrid(DType dtype, int bytes_a_brick, std::int64_t rows, std::int64_t cols)
      : brick_bytes(bytes_a_brick),
        brick_cols(slab_k(dtype)),
        strips(ceil_div(rows, strip_rows)),
        depth(ceil_div(cols, brick_cols)) {}

  [[nodiscard]] constexpr std::int64_t strip_bytes() const { return depth * brick_bytes; }
  [[nodiscard]] constexpr std::int64_t bytes() const { return strips * strip_bytes(); }

  /// Of the brick that holds this element of the weight.
  [[nodiscard]] constexpr std::int64_t offset_of(std::int64_t row, std::int64_t col) const {
    return row / strip_rows * strip_bytes() + col / brick_cols * brick_bytes;
  }

  int brick_bytes, brick_cols;
  std::int64_t strips;
  std::int64_t depth;  ///< Bricks in a strip.
};

/// The memory from an element on, with a line for each strip. A `brick` takes so many `Bits`.
template <unsigned brick_cols>
constexpr Window brick_window(const Input& input, unsigned brick, int row, int col) {
  const auto pitch = static_cast<int>(ceil_div<unsigned>(input.k, brick_cols) * brick);
  const auto offset = static_cast<int>(col / brick_cols * brick);
  return {input.data + std::int64_t{row / strip_rows} * pitch + offset, pitch,
          ceil_div(input.length - row, strip_rows), pitch - offset};
}

}  // namespace tilewright
