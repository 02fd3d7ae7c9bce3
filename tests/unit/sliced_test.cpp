// Which thread of the sliced-K kernel touches which part of shared memory.
#include <gtest/gtest.h>

#include <set>
#include <tuple>
#include <utility>

#include "gemm/simt_sliced/layout.hpp"

namespace tilewright::simt_sliced {
namespace {

void for_each_layout(const auto& check) {
  for (const Layout& layout : layouts) {
    SCOPED_TRACE(testing::Message() << layout.tile_m << 'x' << layout.tile_n);
    check(layout);
  }
}

/// Whether no two of any eight neighbouring threads want different vectors from the same banks.
bool spreads_over_banks(const Layout& layout, const auto& byte_of) {
  for (int first = 0; first < layout.threads; first += 8) {
    std::set<int> bytes;
    std::set<int> banks;
    for (int thread = first; thread < first + 8; ++thread) {
      bytes.insert(byte_of(layout.seat_of(thread)));
      banks.insert(byte_of(layout.seat_of(thread)) % 128);
    }
    if (banks.size() != bytes.size()) return false;
  }
  return true;
}

// The loaders add a constant to a thread's first place for each of its others.

TEST(Sliced, NoElementOfAIsMissed) {
  for_each_layout([](const Layout& layout) {
    const ElementCopy copy(layout);
    for (const bool along_k : {false, true}) {
      std::set<int> bytes;
      for (int thread = 0; thread < layout.threads; ++thread) {
        const simt::CopyPlace place = copy.place_of(thread, along_k);
        for (int k = 0; k < layout.tile_k; k += copy.ks) {
          for (int row = 0; row < layout.tile_m; row += copy.rows) {
            ASSERT_LT(place.first + row, layout.tile_m);
            ASSERT_LT(place.k + k, layout.tile_k);
            bytes.insert(layout.a_byte(place.first, place.k) + layout.a_byte(row, k));
          }
        }
      }
      EXPECT_EQ(bytes.size(), layout.tile_m * layout.tile_k);
      EXPECT_LT(*bytes.rbegin(), layout.b_byte(Major::k, 0, 0));
    }
  });
}

TEST(Sliced, NoVectorIsMissed) {
  for_each_layout([](const Layout& layout) {
    for (const auto& [side, major] :
         {std::pair(Side::a, Major::mn), {Side::b, Major::k}, {Side::b, Major::mn}}) {
      if (side == Side::a && layout.tile_m <= skinny_m) continue;
      const VectorCopy copy(layout, side, major);
      const auto byte_of = [&](int thread, int pass) {
        const auto [index, k] = copy.place_of(thread, pass);
        return layout.byte(side, major, index, k);
      };
      std::set<int> vectors;
      for (int thread = 0; thread < layout.threads; ++thread) {
        for (int pass = 0; pass < copy.passes; ++pass) {
          ASSERT_EQ(byte_of(thread, pass), byte_of(thread, 0) + byte_of(0, pass) - byte_of(0, 0));
          ASSERT_EQ(byte_of(thread, pass) % chunk_bytes, 0);
          vectors.insert(byte_of(thread, pass));
        }
      }
      EXPECT_EQ(vectors.size() * quad, copy.length * layout.tile_k);
      EXPECT_LT(*vectors.rbegin(), layout.stage_bytes());
    }
  });
}

TEST(Sliced, NoTwoThreadsShareASeat) {
  for_each_layout([](const Layout& layout) {
    ASSERT_EQ(layout.depth() % quad, 0);
    std::set<std::tuple<int, int, int>> seats;
    for (int thread = 0; thread < layout.threads; ++thread) {
      const auto [row_quad, col_quad, slice] = layout.seat_of(thread);
      ASSERT_LT(row_quad, layout.threads_m());
      ASSERT_LT(col_quad, layout.threads_n());
      ASSERT_LT(slice, layout.slices());
      seats.emplace(row_quad, col_quad, slice);
    }
    EXPECT_EQ(seats.size(), layout.threads);
  });
}

TEST(Sliced, NoReadOfAFactorMeetsAnotherInABank) {
  for_each_layout([](const Layout& layout) {
    EXPECT_TRUE(spreads_over_banks(layout, [&](const Seat& seat) {
      return layout.a_byte(seat.row_quad * quad, seat.slice * quad);
    }));
    for (const Major major : {Major::k, Major::mn}) {
      EXPECT_TRUE(spreads_over_banks(layout, [&](const Seat& seat) {
        return layout.b_byte(major, seat.col_quad * quad, seat.slice * quad);
      }));
    }
  });
}

TEST(Sliced, NoPartialSumOverwritesAnotherOrTheBarrier) {
  for_each_layout([](const Layout& layout) {
    std::set<int> bytes;
    for (int slice = 0; slice < layout.slices(); ++slice) {
      for (int row_quad = 0; row_quad < layout.row_quads(); ++row_quad) {
        for (int col = 0; col < layout.tile_n; ++col) {
          bytes.insert(layout.partial_byte(slice, row_quad, col));
        }
      }
    }
    EXPECT_EQ(bytes.size(), layout.slices() * layout.row_quads() * layout.tile_n);
    EXPECT_TRUE(spreads_over_banks(layout, [&](const Seat& seat) {
      return layout.partial_byte(seat.slice, seat.row_quad, seat.col_quad * quad);
    }));
    EXPECT_LT(*bytes.rbegin(), layout.barrier_byte());
  });
}

}  // namespace
}  // namespace tilewright::simt_sliced
