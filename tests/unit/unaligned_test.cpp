// The copies that bring a weight with any alignment and strides into shared memory.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "formats/dense/unaligned_lines.hpp"

namespace tilewright {
namespace {

constexpr int tile_lines = 8;
constexpr int tile_width = 16;
constexpr std::int64_t zero = INT64_MIN;  // Any other value is the place an element came from.

// One line of a tile, as the loader leaves it in shared memory.
std::vector<std::int64_t> copy_line(const Lines& lines, unsigned lead, int line, int offset,
                                    bool is_unchecked) {
  const std::int64_t last_line = (lines.count - 1) * lines.pitch;
  std::vector<std::int64_t> shared;
  for (int vector = 0; vector <= tile_width; vector += vector_size) {
    const VectorCopy copy = lines.copy_of(line, offset + vector, lead);
    if (is_unchecked) {
      EXPECT_TRUE(copy.is_whole && copy.first == 0 && copy.end == vector_size);
    }
    if (copy.is_whole) {
      EXPECT_EQ(lines.stride, 1);
      EXPECT_EQ((lead + copy.source) % vector_size, 0);
      EXPECT_GE(copy.source, std::min<std::int64_t>(last_line, 0));
      EXPECT_LE(copy.source + vector_size, std::max<std::int64_t>(last_line, 0) + lines.width);
    }
    for (int i = 0; i < vector_size; ++i) {
      const bool is_read = i >= copy.first && i < copy.end;
      shared.push_back(is_read ? copy.source + i * lines.stride : zero);
      const int along_line = offset + vector + i - lines.shift_of(line, lead);
      EXPECT_EQ(is_read, line < lines.count && along_line >= 0 && along_line < lines.width);
    }
  }
  return shared;
}

void check_tiles(const Operand& operand, int rows, int depth, unsigned lead) {
  SCOPED_TRACE(testing::Message() << rows << "x" << depth << ", strides " << operand.row_stride
                                  << " and " << operand.col_stride << ", lead " << lead);
  const Lines lines(operand, rows, depth);
  for (int line = 0; line < lines.count + tile_lines; ++line) {
    for (int offset = 0; offset < lines.width; offset += tile_width) {
      const bool is_unchecked =
          lines.surround(line / tile_lines * tile_lines, offset, tile_lines, tile_width);
      const std::vector<std::int64_t> shared = copy_line(lines, lead, line, offset, is_unchecked);
      for (int i = 0; i < tile_width; ++i) {
        const int row = lines.major == Major::k ? line : offset + i;
        const int k = lines.major == Major::k ? offset + i : line;
        ASSERT_EQ(shared.at(i + lines.shift_of(line % 8, lead)),
                  row < rows && k < depth ? operand.index(0, row, k) : zero);
      }
    }
  }
}

TEST(UnalignedWeight, NoElementIsMisplacedAndNoByteOutsideIsRead) {
  for (unsigned lead = 0; lead < vector_size; ++lead) {
    for (const int width : {1, 7, 39, 40, 41}) {
      for (const int pitch : {0, 3, width, width + 1, width + 6, -width - 2}) {
        for (const int stride : {1, 2, 0, -1}) {
          check_tiles({.row_stride = pitch, .col_stride = stride}, 9, width, lead);
          check_tiles({.row_stride = stride, .col_stride = pitch}, width, 9, lead);
          ASSERT_FALSE(HasFailure());
        }
      }
    }
  }
}

TEST(UnalignedWeight, AnOddPitchDoesNotForceChecksOnInnerTiles) {
  const Lines along_k({.row_stride = 4097, .col_stride = 1}, 4096, 4097);
  EXPECT_EQ(along_k.major, Major::k);
  EXPECT_TRUE(along_k.surround(4032, 128, 64, 128));
  const Lines along_n({.row_stride = 1, .col_stride = 50257}, 50257, 768);
  EXPECT_EQ(along_n.major, Major::mn);
  EXPECT_TRUE(along_n.surround(640, 64, 128, 64));
}

}  // namespace
}  // namespace tilewright
