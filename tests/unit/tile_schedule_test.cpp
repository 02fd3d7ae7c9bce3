#include "gemm/scheduler/tile_scheduler.hpp"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <tuple>
#include <vector>

namespace tilewright::test {
namespace {

using Corner = std::tuple<int, int, int>;

Corner corner_of(const TilePlace& place) { return {place.batch, place.row, place.col}; }

/// Calls `test(schedule, problem, each tile's pieces by their first step)` on seeded cases.
void for_each_schedule(const auto& test) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  int shared = 0;
  for (int round = 0; round < 600; ++round) {
    const int kind = round % 3;
    const Config config{.tile_m = 256 * up_to(2),
                        .tile_n = 96 * up_to(4),
                        .tile_k = 64,
                        .split = kind == 1 ? 1 + up_to(7) : 1,
                        .stream_k = kind == 2,
                        .cluster_m = up_to(2)};
    const Problem problem{.m = up_to(kind == 1 ? 900 : 5000),
                          .n = up_to(kind == 1 ? 700 : 3000),
                          .k = up_to(3000),
                          .batch = up_to(3)};
    const int slots = up_to(132);
    if (TileScheduler::refusal(config, problem, slots)) continue;
    const TileScheduler schedule(config, problem, slots);
    const int workers = up_to(slots);
    std::map<Corner, std::map<int, Work>> tiles;
    for (int worker = 0; worker < workers; ++worker) {
      auto cursor = TileScheduler::begin(worker, workers);
      for (Work piece{}; schedule.next(cursor, piece);) {
        EXPECT_TRUE(tiles[corner_of(piece.place)].emplace(piece.first_step, piece).second);
      }
    }
    test(schedule, problem, tiles);
    ASSERT_FALSE(testing::Test::HasFailure()) << "round " << round;
    if (schedule.shared_tiles() > 0) ++shared;
  }
  EXPECT_GT(shared, 200) << "Sharing is hardly tested.";
}

TEST(TileScheduler, NoStepOfAnyTileIsMissedOrRepeated) {
  for_each_schedule([](const TileScheduler& schedule, const Problem& problem, const auto& tiles) {
    EXPECT_EQ(std::ssize(tiles), problem.batch * ceil_div(problem.m, schedule.tile_m()) *
                                     ceil_div(problem.n, schedule.tile_n()));
    for (const auto& [corner, pieces] : tiles) {
      const auto [batch, row, col] = corner;
      EXPECT_TRUE(batch < problem.batch && row < problem.m && col < problem.n);
      EXPECT_TRUE(row % schedule.tile_m() == 0 && col % schedule.tile_n() == 0);
      int next_step = 0;
      for (const auto& [first_step, piece] : pieces) {
        EXPECT_TRUE(first_step == next_step && piece.steps > 0);
        next_step += piece.steps;
      }
      EXPECT_EQ(next_step, schedule.steps());
    }
  });
}

TEST(TileScheduler, NoPartialSumIsLostOverwrittenOrAddedOutOfOrder) {
  for_each_schedule([](const TileScheduler& schedule, const Problem&, const auto& tiles) {
    std::set<int> used;
    for (int tile = 0; tile < schedule.whole_tiles() + schedule.shared_tiles(); ++tile) {
      const auto& pieces = tiles.at(corner_of(schedule.place_of(tile)));
      if (tile < schedule.whole_tiles()) {
        EXPECT_TRUE(pieces.size() == 1 && pieces.at(0).slot == Work::whole);
        continue;
      }
      const TileScheduler::Slots slots = schedule.slots_of(tile - schedule.whole_tiles());
      EXPECT_EQ(std::ssize(pieces), slots.count);
      int slot = slots.first;
      for (const auto& [first_step, piece] : pieces) {
        EXPECT_EQ(piece.slot, slot++);
        EXPECT_TRUE(used.insert(piece.slot).second);
      }
      EXPECT_LE(sizeof(float) * slot * schedule.tile_m() * schedule.tile_n(),
                schedule.workspace_bytes());
    }
  });
}

}  // namespace
}  // namespace tilewright::test
