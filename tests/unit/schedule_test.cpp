// The arithmetic that turns a block's index into its share of a product.
#include "gemm/scheduler/split_scheduler.hpp"

#include <gtest/gtest.h>

#include <climits>
#include <cstdint>
#include <random>

#include "core/integer.hpp"

namespace tilewright::test {
namespace {

/// A rounded multiplier errs most just below a multiple, and most of all below the last one.
testing::AssertionResult divides_exactly(int value) {
  const Divisor divisor(value);
  const int last_multiple = INT_MAX / value * value;
  for (const int dividend : {0, 1, value - 1, value, last_multiple - 1, last_multiple, INT_MAX}) {
    if (dividend / divisor != dividend / value || dividend % divisor != dividend % value) {
      return testing::AssertionFailure() << dividend << " / " << value << " gave "
                                         << dividend / divisor << ", rest " << dividend % divisor;
    }
  }
  return testing::AssertionSuccess();
}

TEST(Division, NoSmallQuotientIsWrong) {
  for (int value = 1; value <= 200; ++value) {
    const Divisor divisor(value);
    for (int dividend = 0; dividend <= 1000; ++dividend) {
      ASSERT_EQ(dividend / divisor, dividend / value) << dividend << " / " << value;
      ASSERT_EQ(dividend % divisor, dividend % value) << dividend << " % " << value;
    }
  }
}

TEST(Division, TheMultipliersRoundingNeverReachesTheQuotient) {
  for (int value = 1; value <= 1 << 16; ++value) ASSERT_TRUE(divides_exactly(value));
  for (int bit = 16; bit < 31; ++bit) {
    for (const int offset : {-1, 0, 1}) ASSERT_TRUE(divides_exactly((1 << bit) + offset));
  }
  ASSERT_TRUE(divides_exactly(INT_MAX));
  std::mt19937 random(1);
  for (int i = 0; i < 100'000; ++i) {
    ASSERT_TRUE(divides_exactly(static_cast<int>(random() % INT_MAX) + 1));
  }
}

Config split_by(int split) { return {.tile_m = 8, .tile_n = 24, .tile_k = 16, .split = split}; }

/// The blocks from `first_block` on must take this tile's K in order, in nearly equal shares.
void expect_covers(const Config& config, const Problem& problem, std::int64_t first_block,
                   std::int64_t batch, std::int64_t tile) {
  const SplitScheduler schedule(config, problem);
  const std::int64_t steps = ceil_div(problem.k, config.tile_k);
  ASSERT_EQ(schedule.most_steps(), ceil_div(steps, config.split));
  int next_step = 0;
  for (int part = 0; part < config.split; ++part) {
    const Work work = schedule.work_of(static_cast<int>(first_block + part));
    ASSERT_EQ(work.place.batch, batch);
    ASSERT_EQ(work.place.col, tile * config.tile_n);
    ASSERT_EQ(work.slot, part);
    ASSERT_EQ(work.first_step, next_step);
    ASSERT_GE(work.steps, steps / config.split);
    ASSERT_LE(work.steps, schedule.most_steps());
    next_step += work.steps;
  }
  ASSERT_EQ(next_step, steps);
}

TEST(Schedule, NoStepOfAnyTileIsMissedOrRepeated) {
  for (int split = 1; split <= 32; ++split) {
    const Config config = split_by(split);
    // Every remainder of the steps by the split, with the last step ragged and whole.
    for (int k = (split - 1) * config.tile_k + 8; k <= 2 * split * config.tile_k; k += 8) {
      SCOPED_TRACE(testing::Message() << "K = " << k << " split by " << split);
      const Problem problem{.m = 7, .n = 49, .k = k, .batch = 2};
      constexpr int tiles = 3;
      ASSERT_EQ(SplitScheduler::refusal(config, problem), Refusal());
      ASSERT_EQ(SplitScheduler(config, problem).blocks(), problem.batch * tiles * split);
      for (int i = 0; i < problem.batch * tiles; ++i) {
        ASSERT_NO_FATAL_FAILURE(expect_covers(config, problem, i * split, i / tiles, i % tiles));
      }
    }
  }
}

TEST(Schedule, NoBlockIsLeftWithoutAStep) {
  for (int split = 1; split <= 32; ++split) {
    const Config config = split_by(split);
    for (int k = 0; k <= split * config.tile_k + 1; ++k) {
      ASSERT_EQ(SplitScheduler::refusal(config, {.m = 1, .n = 1, .k = k}).has_value(),
                ceil_div(k, config.tile_k) < split)
          << "K = " << k << " split by " << split;
    }
  }
}

TEST(Schedule, TheLargestAcceptedSizesDoNotOverflow) {
  for (const auto size : {&Problem::m, &Problem::n, &Problem::k, &Problem::batch}) {
    for (const int split : {1, 3, 32}) {
      const Config config = split_by(split);
      Problem problem{.m = 1, .n = 25, .k = 1000};
      for (std::int64_t step = std::int64_t{1} << 40; step > 0; step /= 2) {
        problem.*size += step;
        if (SplitScheduler::refusal(config, problem)) problem.*size -= step;
      }
      SCOPED_TRACE(testing::Message() << "size " << problem.*size << " split by " << split);
      // Kernels round a size up to a tile in 32 bits.
      EXPECT_LE(problem.*size, INT_MAX - 256);
      const std::int64_t tiles = ceil_div(problem.n, config.tile_n);
      const std::int64_t blocks = problem.batch * tiles * split;
      ASSERT_EQ(SplitScheduler(config, problem).blocks(), blocks);
      expect_covers(config, problem, blocks - split, problem.batch - 1, tiles - 1);
    }
  }
}

}  // namespace
}  // namespace tilewright::test
