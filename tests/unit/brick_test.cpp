// The packed layout, against the fragments that the PTX manual gives for sparse instructions.
#include "formats/sparse/brick.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "formats/sparse/segment.hpp"

namespace tilewright::test {
namespace {

using sparse::Brick;

/// A brick spans two instructions. With 16-bit types they share a word of metadata, and `selector`
/// tells them apart.
TEST(Brick, EachLaneFindsThe16BitMetadataThatItMustSupply) {
  const Brick brick(f16);
  for (int lane = 0; lane < 32; ++lane) {
    const int g = lane / 4, t = lane % 4, selector = t / 2;
    for (int j = 0; j < 8; ++j) {
      const int col = 32 * selector + 16 * (t % 2) + 4 * (j % 4);
      EXPECT_EQ(brick.nibble_index(g + 8 * (j / 4), col / 4), 8 * lane + j);
    }
  }
  EXPECT_EQ(brick.nibble_index(9, 20 / 4), 8 * 5 + 20 / 4);  // Lane 5, bits 20 to 23.
}

TEST(Brick, EachLaneFindsThe8BitMetadataThatItMustSupply) {
  const Brick brick(e4m3);
  for (int word = 0; word < 64; ++word) {
    const int instruction = word / 32, g = word % 32 / 4, t = word % 4;
    for (int j = 0; j < 8; ++j) {
      const int col = 64 * instruction + 32 * (t / 2) + 4 * j;
      EXPECT_EQ(brick.nibble_index(g + 8 * (t % 2), col / 4), 8 * word + j);
    }
  }
}

/// From an 8x8 matrix of 128 contiguous bytes, `ldmatrix` gives each lane the word of its number.
TEST(Brick, EachRegisterOfAFragmentIsOneContiguousMatrix) {
  for (const DType dtype : {f16, e4m3}) {
    const Brick brick(dtype);
    const int per_register = 4 / size_of(dtype), k = brick.cols() / 2;
    for (int instruction = 0; instruction < 2; ++instruction) {
      for (int i = 0; i < 4; ++i) {
        const int matrix = 512 * (i % 2) + 128 * (2 * instruction + i / 2);
        for (int value = 0; value < 32 * per_register; ++value) {
          const int lane = value / per_register;
          const int col = k * instruction + 2 * per_register * (lane % 4) + k / 2 * (i / 2);
          EXPECT_EQ(brick.value_offset(lane / 4 + 8 * (i % 2), col / 2 + value % per_register),
                    matrix + value * size_of(dtype));
        }
      }
    }
  }
}

TEST(Brick, Version1KeepsItsSizes) {
  EXPECT_EQ(Brick(bf16).bytes(), 1152);
  EXPECT_EQ(Brick(e4m3).bytes(), 1280);
  const sparse::Bricks bricks(f16, 17, 129);
  EXPECT_EQ(bricks.bytes(), 2 * 3 * 1152);
  EXPECT_EQ(bricks.offset_of(16, 64), 4 * 1152);
}

template <DType dtype>
void check_segments() {
  const Brick brick(dtype);
  constexpr int groups = sparse::Segment<dtype>::groups;
  std::vector<int> writers(brick.bytes());
  for (int index = 0; index < sparse::Place<dtype>::per_brick; ++index) {
    const sparse::Place<dtype> place{0, 0, index};
    const auto row = static_cast<int>(place.row()), group = static_cast<int>(place.col() / 4);
    EXPECT_EQ(place.values_offset() % 16, 0);
    EXPECT_EQ(place.nibbles_offset() % (groups / 2), 0);
    for (int g = 0; g < groups; ++g) {
      EXPECT_EQ(brick.value_offset(row, 2 * (group + g)),
                place.values_offset() + 2 * g * size_of(dtype));
      EXPECT_EQ(2 * Brick::value_bytes + brick.nibble_index(row, group + g),
                2 * place.nibbles_offset() + g);
    }
    for (int i = 0; i < 16; ++i) ++writers.at(place.values_offset() + i);
    for (int i = 0; i < groups / 2; ++i) ++writers.at(place.nibbles_offset() + i);
  }
  EXPECT_EQ(std::ranges::count(writers, 1), brick.bytes());
}

TEST(Brick, SegmentsAreAlignedRunsThatCoverItOnce) {
  check_segments<f16>();
  check_segments<e4m3>();
}

}  // namespace
}  // namespace tilewright::test
