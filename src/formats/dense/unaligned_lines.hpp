// Where the elements of a weight with any alignment and strides go in shared memory.
//
// Asynchronous copies move only aligned vectors. So each line of a tile is copied as the vectors
// that cover it, one more than it fills, and lies in shared memory as far off as it does in global
// memory. Readers allow for that shift. Lines that are eight apart have the same one.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problem.hpp"
#include "formats/input.hpp"

namespace tilewright {

/// What to do for one vector of a line in shared memory.
struct VectorCopy {
  std::int64_t source;  ///< Where its first element is or would be, from the matrix's corner.
  int first, end;       ///< Its elements that exist. The others become zero or are never read.
  bool is_whole;        ///< All of its 16 bytes may be read, and are aligned.
};

/// A batch of matrices as lines, which run along the shorter stride.
struct Lines {
  /// For an operand whose rows are `rows` long in all, and whose columns run along K.
  constexpr Lines(const Operand& operand, std::int64_t rows, std::int64_t depth)
      : data(static_cast<const Bits*>(operand.data)),
        batch_stride(operand.batch_stride),
        major(major_of(operand)),
        pitch(major == Major::k ? operand.row_stride : operand.col_stride),
        stride(major == Major::k ? operand.col_stride : operand.row_stride),
        count(static_cast<int>(major == Major::k ? rows : depth)),
        width(static_cast<int>(major == Major::k ? depth : rows)),
        extent_begin(std::min<std::int64_t>((count - 1) * pitch, 0)),
        extent_end(std::max<std::int64_t>((count - 1) * pitch, 0) + width) {}

  /// How many elements precede a line in its first vector, given how many precede the matrix.
  [[nodiscard]] constexpr int shift_of(int line, unsigned lead) const {
    if (stride != 1) return 0;
    return static_cast<int>((lead + static_cast<unsigned>(line) * static_cast<unsigned>(pitch)) %
                            vector_size);
  }

  /// For the vector that holds the element at `offset`, a multiple of eight, of this line.
  [[nodiscard]] constexpr VectorCopy copy_of(int line, int offset, unsigned lead) const {
    const int start = offset - shift_of(line, lead);
    const std::int64_t source = line * pitch + start * stride;
    return {
        .source = source,
        .first = std::max(-start, 0),
        .end = line < count ? std::clamp(width - start, 0, +vector_size) : 0,
        .is_whole = stride == 1 && source >= extent_begin && source + vector_size <= extent_end};
  }

  /// Whether the vectors that cover this tile lie wholly inside their lines, and need no checks.
  [[nodiscard]] constexpr bool surround(int line, int offset, int lines, int tile_width) const {
    return stride == 1 && line + lines <= count && offset >= vector_size &&
           offset + tile_width + vector_size <= width;
  }

  const Bits* data;
  std::int64_t batch_stride;
  Major major;
  std::int64_t pitch, stride;
  int count, width;
  std::int64_t extent_begin, extent_end;  ///< Of one matrix, if the stride is 1.

 private:
  static constexpr Major major_of(const Operand& operand) {
    const auto magnitude = [](std::int64_t value) { return value < 0 ? -value : value; };
    if (operand.col_stride == 1) return Major::k;
    if (operand.row_stride == 1) return Major::mn;
    return magnitude(operand.col_stride) <= magnitude(operand.row_stride) ? Major::k : Major::mn;
  }
};

/// The extra vector also spreads a column over the banks.
[[nodiscard]] constexpr int unaligned_line_bytes(int width) { return 2 * (width + vector_size); }

}  // namespace tilewright
