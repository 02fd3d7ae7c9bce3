// The backward pass: the weights' gradient, and updates that are exact and repeatable.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/fixtures.hpp"

namespace tilewright::test {
namespace {

class TrainingTest : public OnEachBackEnd {
 protected:
  static testing::AssertionResult trains(const Workload& workload) {
    EmbeddingTrial trial(workload, device());
    return workload.pooling == Pooling::max ? trial.run_everything() : trial.run_training();
  }
};

TILEWRIGHT_SUITE(EmbeddingTraining, TrainingTest, back_ends());

/// One table, whose row r is named `hits[r]` times, in a random order and in bags of up to 5.
Workload with_hits(Format format, std::int64_t dim, const std::vector<int>& hits) {
  Workload workload{.tables = {{format, dim, std::ssize(hits)}}};
  for (int row = 0; row < std::ssize(hits); ++row) {
    workload.indices.insert(workload.indices.end(), hits[row], row);
  }
  std::ranges::shuffle(workload.indices, std::mt19937(dim));
  for (std::int64_t start = 0; start < std::ssize(workload.indices); start += 5) {
    workload.offsets.push_back(start);
  }
  workload.offsets.push_back(std::ssize(workload.indices));
  return workload;
}

TEST_P(EmbeddingTraining, NoColumnIsLostAtTheEdgeOfAVectorOrAWave) {
  int turn = 0;
  for (const Format format : all_formats) {
    for (const int dim : edge_dims) {
      const Workload workload{
          .tables = {{format, dim, 13}}, .pooling = all_poolings[turn % 11 % 3], .batch = 4};
      const testing::AssertionResult result = trains(varied(workload, turn++));
      EXPECT_TRUE(result);
      if (!result) break;  // One failure for each format says enough.
    }
  }
}

// A GPU sorts the hits by row, and cuts long runs at every 128th. The rows before a run decide
// where its cuts fall.
TEST_P(EmbeddingTraining, NoHitIsLostOrCountedTwiceWhereARunIsCut) {
  int turn = 0;
  for (const int run : {1, 127, 128, 129, 255, 256, 257, 385}) {
    for (const int before : {0, 1, 127, 128}) {
      for (const int after : {0, 130}) {
        const int dim = std::array{4, 33, 132}[turn % 11 % 3];
        Workload workload = with_hits(Format::f32, dim, {before, 0, run, after, 0});
        workload.weights = turn++ % 3 == 0 ? std::optional(contiguous) : std::nullopt;
        ASSERT_TRUE(trains(workload));
      }
    }
  }
}

TEST_P(EmbeddingTraining, RunsOfManyLengthsDoNotMixInAWideRow) {
  int turn = 0;
  for (const Format format : float_formats) {
    for (const int dim : {1, 128, 129, 520}) {
      Workload workload =
          with_hits(format, dim, {1, 127, 128, 0, 129, 255, 2, 256, 257, 0, 31, 33, 700, 1});
      workload.pooling = all_poolings[dim > 200 ? turn % 2 : turn % 3];
      ASSERT_TRUE(trains(varied(workload, turn++)));
    }
  }
}

TEST_P(EmbeddingTraining, AThreeRowTableHitByEverySampleIsNeitherWrongNorDifferentBetweenRuns) {
  Workload workload{
      .tables = {{Format::f32, 12, 3}, {Format::bf16, 8, 3}}, .batch = 20'011, .lengths = {1, 2}};
  ASSERT_TRUE(trains(workload));
  workload.values = reals;
  EmbeddingTrial first(workload, device());
  ASSERT_TRUE(first.run_update(adagrad));
  for (int round = 0; round < 3; ++round) {
    EmbeddingTrial again(workload, device());
    again.launch_update(adagrad);
    ASSERT_TRUE(again.check_surroundings());
    ASSERT_EQ(again.differences(first), "") << again.describe();
  }
}

// Adagrad shows it: two steps are not one step with the sum.
TEST_P(EmbeddingTraining, ASharedTablesRowIsNotUpdatedOnceForEachFeature) {
  for (const Pooling pooling : all_poolings) {
    const int other_dim = pooling == Pooling::none ? 16 : 140;
    EXPECT_TRUE(trains(
        {.tables = {{Format::f32, 16, 3}, {Format::bf16, 7, 9}, {Format::f32, other_dim, 40}},
         .feature_table = {2, 0, 2, 2, 0},
         .pooling = pooling,
         .batch = 33}));
  }
}

TEST_P(EmbeddingTraining, TheSameRowOfTwoTablesIsNotOneRun) {
  Workload workload{.tables = {}, .batch = 150, .lengths = {1}};
  for (const int dim : {1, 3, 260, 8, 64, 33}) {
    workload.tables.push_back({float_formats[workload.tables.size() % 3], dim, 1});
  }
  EXPECT_TRUE(trains(workload));
}

// A sort looks only at the bits that a row's number needs.
TEST_P(EmbeddingTraining, TheLastRowIsNotLostWhenTheRowsComeToAPowerOfTwo) {
  for (const int rows : {1, 2, 127, 128, 129, 32768}) {
    const int last = rows - 1;
    EXPECT_TRUE(trains({.tables = {{Format::f32, 2, rows}, {Format::f32, 2, rows}},
                        .offsets = {0, 2, 4, 7, 9},
                        .indices = {last, 0, last / 2, last, last, -1, 0, last, rows, 0},
                        .skip_bad_indices = true}));
  }
}

TEST_P(EmbeddingTraining, ManyRowsHitOnceOrNeverAreNotConfused) {
  EXPECT_TRUE(
      trains({.tables = {{Format::f16, 8, 9000}, {Format::f32, 4, 300}, {Format::f32, 5, 7000}},
              .batch = 1031,
              .lengths = {3, 0, 1, 9, 2},
              .weights = contiguous}));
}

TEST_P(EmbeddingTraining, NoMixOfIndexWidthsWeightsPoolingAndGradientTypeIsMishandled) {
  for (const Pooling pooling : all_poolings) {
    for (int turn = 0; turn < 12; ++turn) {
      ASSERT_TRUE(trains(
          varied({.tables = {{Format::f32, 40}, {Format::f16, 40}}, .pooling = pooling}, turn)));
    }
  }
}

TEST_P(EmbeddingTraining, APaddedOrMisalignedTableIsNotWrittenInVectors) {
  int turn = 0;
  for (const Format format : all_formats) {
    for (const Layout& layout : {Layout{.pad = 16}, Layout{.pad = 1}, Layout{.pad = 2},
                                 Layout{.offset = 1}, Layout{.offset = 2}}) {
      const int dim = std::array{64, 136, 30}[turn % 3];
      ASSERT_TRUE(trains(varied({.tables = {{format, dim}, {format, dim, 9, layout}}}, turn++)));
    }
  }
}

// The gradient of `output.sum()` is one value, with strides of zero.
TEST_P(EmbeddingTraining, AStridedMisalignedOrBroadcastGradientIsNotReadInVectors) {
  for (const Layout& gradient : {misaligned, Layout{.offset = 2}, Layout{.pad = 1}, by_columns,
                                 Layout{.col_step = 2}, Layout{.row_step = -1, .col_step = -1},
                                 Layout{.row_step = 0}, Layout{.row_step = 0, .col_step = 0}}) {
    for (const DType dtype : {f32, f16}) {
      ASSERT_TRUE(trains({.tables = {{Format::f32, 32}, {Format::f16, 32}},
                          .pooling = dtype == f32 ? Pooling::sum : Pooling::none,
                          .weights = Layout{.col_step = dtype == f32 ? 3 : -1},
                          .out_dtype = dtype,
                          .gradient = gradient}));
    }
  }
}

TEST_P(EmbeddingTraining, NothingChangesWithoutIndicesOrSamples) {
  for (const Pooling pooling : all_poolings) {
    EXPECT_TRUE(trains({.pooling = pooling, .lengths = {0}}));
    EXPECT_TRUE(trains({.pooling = pooling, .batch = 0}));
    EXPECT_TRUE(
        EmbeddingTrial({.pooling = pooling, .batch = 0, .indices = {1, 2, 3}, .padded = true},
                       device())
            .run_everything());
  }
}

TEST_P(EmbeddingTraining, ANanGradientReachesNoRowButThoseOfItsBag) {
  EmbeddingTrial trial(
      {.tables = {{Format::f32, 6}, {Format::f16, 6}, {Format::bf16, 6}}, .lengths = {2, 1}},
      device());
  for (const int col : {1, 7, 17}) fill(block(trial.gradient().shadow(), 0, col, 1, 1), NAN);
  trial.gradient().upload();
  EXPECT_TRUE(trial.run_training());
}

TEST_P(EmbeddingTraining, AZeroGradientOnAZeroMomentIsNotNan) {
  EmbeddingTrial trial({.values = {.low = 0, .high = 0}}, device());
  EXPECT_TRUE(trial.run_update({.optimizer = Optimizer::rowwise_adagrad}));
}

TEST_P(EmbeddingTraining, SgdNeedsNoMoments) {
  EmbeddingTrial trial({}, device());
  std::vector<Table> tables = trial.tables();
  for (Table& table : tables) table.moments = nullptr;
  const EmbeddingTables plain(tables);
  plain.update(trial.bags(), trial.gradient().view(), {.lr = sgd.lr, .stream = trial.stream});
  EXPECT_TRUE(trial.check_update_with(sgd));
}

TEST_P(EmbeddingTraining, TheWorkspaceNeedNotBeCleanOrTheCallers) {
  Workload workload = with_hits(Format::f32, 130, {3, 300, 0, 129, 1});
  EmbeddingTrial trial(workload, device());
  for (const int dirt : {0x00, 0x01, 0x7f}) {
    set_bytes(device(), trial.workspace(), dirt);
    EXPECT_TRUE(trial.run_update(adagrad)) << "The workspace was full of " << dirt;
  }
  workload.own_workspace = false;
  EXPECT_TRUE(trains(workload));
}

TEST_P(EmbeddingTraining, TheWorkspaceDoesNotGrowWithTheRows) {
  const EmbeddingTrial trial({.batch = 500}, device());
  std::vector<Table> tables = trial.tables();
  for (const std::int64_t rows : {1LL, 1'000'000LL, 4'000'000'000LL}) {
    for (Table& table : tables) table.rows = rows;  // Nothing reads them.
    EXPECT_EQ(EmbeddingTables(tables).workspace_bytes(trial.bags()), trial.workspace().size())
        << rows << " rows";
  }
}

/// A step that takes every element of a 16-bit table from `start` part of the way to `next`.
struct SmallStep {
  Format format;
  float start;
  float next;
  float share;
};

class RoundingTest : public OnEachBackEnd {
 protected:
  static constexpr int side = 96;

  /// Which elements of two tables went all the way, row by row.
  static std::vector<bool> moved(const SmallStep& step, std::uint64_t seed) {
    Workload workload{.tables = {{step.format, side, side / 2}, {step.format, side, side / 2}},
                      .batch = side / 2,
                      .lengths = {1}};
    for (int i = 0; i < side; ++i) workload.indices.push_back(i % (side / 2));
    EmbeddingTrial trial(workload, device());
    for (const auto& [operand, value] :
         {std::pair(&trial.table(0), step.start),
          {&trial.table(1), step.start},
          {&trial.gradient(), (step.start - step.next) * step.share}}) {
      fill(operand->shadow(), value);
      operand->upload();
    }
    EXPECT_TRUE(trial.run_update({.lr = 1, .seed = seed}));
    std::vector<bool> flags;
    for (int i = 0; i < side * side; ++i) {
      const int row = i / side;
      const float value =
          value_at(trial.table(row / (side / 2)).shadow(), row % (side / 2), i % side);
      flags.push_back(value == step.next);
    }
    return flags;
  }

  /// Whether a count is within five standard deviations of that of independent draws.
  static testing::AssertionResult is_likely(double count, double draws, double chance) {
    if (std::abs(count - (draws * chance)) <= 5 * std::sqrt(draws * chance * (1 - chance))) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << count << " of " << draws << " at a chance of " << chance;
  }
};

TILEWRIGHT_SUITE(EmbeddingRounding, RoundingTest, back_ends());

TEST_P(EmbeddingRounding, AStepBelowOneUlpIsNeitherLostNorBiased) {
  for (const SmallStep& step : {SmallStep{Format::f16, 1, 1 + 0x1p-10F, 0.25F},
                                {Format::f16, -1, -1 - 0x1p-10F, 0.75F},
                                {Format::f16, 1, 1 - 0x1p-11F, 0.03125F},
                                {Format::f16, 0x3p-24F, 0x4p-24F, 0.25F},
                                {Format::f16, -0x201p-24F, -0x200p-24F, 0.125F},
                                {Format::f16, 0, -0x1p-24F, 0.25F},
                                {Format::f16, 0x1p-14F, 0x3ffp-24F, 0.75F},
                                {Format::bf16, 1, 1 + 0x1p-7F, 0.25F},
                                {Format::bf16, -2, -2 + 0x1p-7F, 0.03125F}}) {
    const std::vector<bool> flags = moved(step, 7);
    EXPECT_TRUE(is_likely(std::accumulate(flags.begin(), flags.end(), 0), side * side, step.share))
        << format_name(step.format) << " from " << step.start << " to " << step.next;
  }
}

TEST_P(EmbeddingRounding, TheSameSeedRepeatsAndNoOtherSeedColumnRowOrTableDoes) {
  for (const SmallStep& step :
       {SmallStep{Format::f16, 1, 1 + 0x1p-10F, 0.5F}, {Format::bf16, 1, 1 + 0x1p-7F, 0.5F}}) {
    const std::vector<bool> flags = moved(step, 0);
    EXPECT_TRUE(moved(step, 0) == flags) << format_name(step.format);
    const auto is_independent = [&](const std::vector<bool>& others, int shift) {
      const int pairs = (side * side) - shift;
      int agreements = 0;
      for (int i = 0; i < pairs; ++i) agreements += flags[i + shift] == others[i] ? 1 : 0;
      return is_likely(agreements, pairs, 0.5)
             << ", " << format_name(step.format) << ", shifted by " << shift;
    };
    for (const int shift : {1, 2, 4, side, side * side / 2})
      EXPECT_TRUE(is_independent(flags, shift));
    for (const std::uint64_t seed : {1ULL, 1ULL << 32}) {
      const std::vector<bool> others = moved(step, seed);
      for (const int shift : {0, 1, side})
        EXPECT_TRUE(is_independent(others, shift)) << "Seed " << seed;
    }
  }
}

}  // namespace
}  // namespace tilewright::test
