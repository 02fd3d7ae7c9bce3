// The overlap checks, against a list of every byte that a view touches.
#include "core/overlap.hpp"

#include <gtest/gtest.h>

#include <bitset>
#include <cstdint>

#include "views.hpp"

namespace tilewright::test {
namespace {

constexpr int reach_bytes = 512;
using Bytes = std::bitset<2 * reach_bytes>;

Bytes bytes_of(const Matrix& view) {
  Bytes bytes;
  for (int batch = 0; batch < view.batch; ++batch) {
    for (int row = 0; row < view.rows; ++row) {
      for (int col = 0; col < view.cols; ++col) {
        const std::int64_t first =
            offset_of(view.data, view.dtype,
                      batch * view.batch_stride + row * view.row_stride + col * view.col_stride);
        for (int i = 0; i < size_of(view.dtype); ++i) bytes.set(reach_bytes + first + i);
      }
    }
  }
  return bytes;
}

Matrix small_view(Dice& dice) {
  const DType dtype = dice.one_of({f16, f32});
  return {.data = at(dice.between(-16, 16) * size_of(dtype)),
          .dtype = dtype,
          .rows = dice.between(1, 4),
          .cols = dice.between(1, 4),
          .row_stride = dice.between(-12, 12),
          .col_stride = dice.between(-12, 12),
          .batch = dice.between(1, 3),
          .batch_stride = dice.between(-12, 12)};
}

TEST(Overlap, NoneBetweenTwoViewsIsMissedOrImagined) {
  constexpr int trials = 30'000;
  Dice dice;
  int overlapping = 0;
  for (int i = 0; i < trials; ++i) {
    const Matrix first = small_view(dice);
    const Matrix second = small_view(dice);
    const bool expected = (bytes_of(first) & bytes_of(second)).any();
    ASSERT_EQ(overlaps(first, second), expected) << describe(first) << "; " << describe(second);
    overlapping += expected ? 1 : 0;
  }
  EXPECT_NEAR(overlapping, 0.5 * trials, 0.3 * trials) << "One answer is hardly tested.";
}

TEST(Overlap, NoneWithinAViewIsMissedOrImagined) {
  constexpr int trials = 30'000;
  Dice dice;
  int overlapping = 0;
  for (int i = 0; i < trials; ++i) {
    const Matrix view = small_view(dice);
    const bool expected = static_cast<std::int64_t>(bytes_of(view).count()) <
                          view.batch * view.rows * view.cols * size_of(view.dtype);
    ASSERT_EQ(overlaps_itself(view), expected) << describe(view);
    overlapping += expected ? 1 : 0;
  }
  EXPECT_NEAR(overlapping, 0.5 * trials, 0.3 * trials) << "One answer is hardly tested.";
}

// A search that gives up reports an overlap, and so would refuse a valid call.
TEST(Overlap, SlicesOfAHugeArrayDoNotOutlastTheSearch) {
  constexpr std::int64_t rows = 3'000'001;
  constexpr std::int64_t pitch = 6'000'002;
  const auto columns = [](std::int64_t first, std::int64_t count, std::int64_t step) {
    return strided(at(2 * first), f16, rows, count, pitch, step).batched(7, rows * pitch);
  };
  const Matrix left = columns(0, pitch / 2, 1);
  EXPECT_FALSE(overlaps_itself(left));
  EXPECT_FALSE(overlaps_itself(left.transposed()));
  EXPECT_FALSE(overlaps(left, columns(pitch / 2, pitch / 2, 1)));
  EXPECT_FALSE(overlaps(left.transposed(), columns(pitch - 1, pitch / 2, -1)));
  EXPECT_FALSE(overlaps(columns(0, pitch / 2, 2), columns(1, pitch / 2, 2)));
  EXPECT_TRUE(overlaps(left, columns(pitch / 2 - 1, pitch / 2, 1)));
}

}  // namespace
}  // namespace tilewright::test
