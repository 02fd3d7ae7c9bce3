// The packed form of a 2:4 weight. Users store it, so version 1 of it never changes.
//
// A brick (formats/bricks/grid.hpp) holds its kept values and then their metadata, both as a warp
// wants them for the tensor cores.
//
// Each group of four columns keeps two values, and a nibble with their places in the group. Rows
// and columns past the weight's edges keep zeros.
#pragma once

#include <cstdint>

#include "core/dtype.hpp"
#include "formats/bricks/grid.hpp"

namespace tilewright::sparse {

/// Comes before the bricks. Its size keeps them on cache lines.
inline constexpr int header_bytes = 128;

inline constexpr int group_cols = 4;

/// Eight nibbles that keep the first two columns. A nibble of zero is not valid.
inline constexpr std::uint32_t padding_metadata = 0x44444444;

/// What a packed weight keeps of a group.
struct Pair {
  std::uint32_t first, second;
  std::uint32_t nibble;

  [[nodiscard]] constexpr std::uint32_t first_place() const { return nibble & 3; }
  [[nodiscard]] constexpr std::uint32_t second_place() const { return nibble >> 2; }

  /// The tensor cores' behaviour is undefined for the other ten nibbles.
  [[nodiscard]] constexpr bool is_ordered() const { return first_place() < second_place(); }
};

/// The layout of one brick. Offsets are in bytes from its start.
class Brick {
 public:
  static constexpr int rows = strip_rows;
  static constexpr int value_bytes = 1024;

  explicit constexpr Brick(DType dtype) : size_(size_of(dtype)) {}

  [[nodiscard]] constexpr int cols() const { return slab_bytes / size_; }
  [[nodiscard]] constexpr int groups() const { return cols() / group_cols; }
  [[nodiscard]] constexpr int bytes() const { return value_bytes + rows * groups() / 2; }

  /// Of a row's `index`-th kept value. Eight rows of 16 bytes are neighbours, as `ldmatrix` likes.
  [[nodiscard]] constexpr int value_offset(int row, int index) const {
    const int byte = index * size_;
    return row / 8 * 512 + byte / 16 * 128 + row % 8 * 16 + byte % 16;
  }

  /// A nibble's number, from the low half of the first byte of metadata. A lane supplies a word of
  /// them: one word serves a whole brick of a 16-bit type, and half a brick of an 8-bit one.
  [[nodiscard]] constexpr int nibble_index(int row, int group) const {
    if (size_ == 2) return (row % 8 * 4 + group / 4) * 8 + row / 8 * 4 + group % 4;
    return (group / 16 * 32 + row % 8 * 4 + group / 8 % 2 * 2 + row / 8) * 8 + group % 8;
  }

 private:
  int size_;
};

struct Bricks : BrickGrid {
  constexpr Bricks(DType dtype, std::int64_t rows, std::int64_t cols)
      : BrickGrid(dtype, Brick(dtype).bytes(), rows, cols), brick(dtype) {}

  Brick brick;
};

}  // namespace tilewright::sparse
