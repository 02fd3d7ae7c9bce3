// Which thread of the ffma kernel touches which part of shared memory.
#include <gtest/gtest.h>

#include <set>
#include <utility>

#include "gemm/simt/layout.hpp"

namespace tilewright::simt {
namespace {

void check_copies(int length, int threads, bool along_k) {
  SCOPED_TRACE(testing::Message() << length << " rows, " << threads << " threads, " << along_k);
  std::set<int> bytes;
  for (int warp = 0; warp < threads / 32; ++warp) {
    std::set<int> banks;
    for (int lane = 0; lane < 32; ++lane) {
      const CopyPlace place(32 * warp + lane, threads, along_k);
      const int first = byte_of(length, place.k, place.first);
      banks.insert(first / 4 % 32);
      for (int offset = 0; offset < length; offset += threads / tile_k) {
        ASSERT_LT(place.first + offset, length);
        ASSERT_EQ(first + 4 * offset, byte_of(length, place.k, place.first + offset));
        bytes.insert(first + 4 * offset);
      }
    }
    EXPECT_EQ(banks.size(), 32);
  }
  EXPECT_EQ(bytes.size(), length * tile_k);
  EXPECT_LT(*bytes.rbegin(), tile_k * line_bytes(length));
}

TEST(Ffma, NoCopyIsMissedOrMeetsAnotherInABank) {
  for (const Layout& layout : layouts) {
    for (const bool along_k : {false, true}) {
      check_copies(layout.tile_m, layout.threads(), along_k);
      check_copies(layout.tile_n, layout.threads(), along_k);
    }
  }
}

TEST(Ffma, NoRowPastTheEdgeIsReadAndAWarpsStandInsDiffer) {
  for (int rows = 1; rows < 100; ++rows) {
    std::set<int> stand_ins;
    for (int row = 0; row < rows + 32; ++row) {
      const int copied = row_to_copy(row, rows);
      ASSERT_TRUE(row < rows ? copied == row : copied >= 0 && copied < rows);
      if (row >= rows) stand_ins.insert(copied);
    }
    EXPECT_TRUE(rows < 32 || stand_ins.size() == 32) << rows;
  }
}

TEST(Ffma, NoSquareOfAPatchIsMissedAndNeighboursShareTheirLoads) {
  std::set<std::pair<int, int>> corners;
  for (int lane = 0; lane < 32; ++lane) {
    corners.emplace(row_in_patch(lane) / square, col_in_patch(lane) / square);
    EXPECT_LE(row_in_patch(lane) + square, patch_m);
    EXPECT_LE(col_in_patch(lane) + square, patch_n);
    EXPECT_EQ(row_in_patch(lane), row_in_patch(lane ^ 1));
    EXPECT_EQ(col_in_patch(lane), col_in_patch(lane ^ 2));
  }
  EXPECT_EQ(corners.size() * square * square, patch_m * patch_n);
}

}  // namespace
}  // namespace tilewright::simt
