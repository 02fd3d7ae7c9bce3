// Bad indices and offsets are never silent, and touch nothing out of bounds. The host refuses them.
// A GPU makes their bags NaN, skips the update and reports later. Both are held to the same
// messages.
#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <semaphore>
#include <string>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/fixtures.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

constexpr std::int64_t two_to_32 = std::int64_t{1} << 32;

/// Feature 0 has table 1, of 10 rows, and feature 1 has table 0, of 30. Each has three bags.
Workload good_bags(Pooling pooling) {
  return {.tables = {{Format::f16, 12, 30}, {Format::f32, 12, 10}},
          .feature_table = {1, 0},
          .pooling = pooling,
          .offsets = {0, 1, 3, 4, 4, 7, 8},
          .indices = {9, 0, 3, 3, 29, 10, 0, 15},
          .weights = contiguous};
}

class BadBagsTest : public OnEachBackEnd {
 protected:
  /// Every call gives the right results and this report; in strict mode it throws that instead.
  static void expect_report(const Workload& workload, const std::string& message) {
    EmbeddingTrial trial(workload, device());
    const auto expect = [&](const testing::AssertionResult& result) {
      EXPECT_TRUE(result);
      EXPECT_EQ(trial.last_report(), message) << trial.describe();
      EXPECT_EQ(trial.report(), "") << "It was reported twice: " << trial.describe();
    };
    expect(trial.run_lookups());
    if (workload.pooling != Pooling::max) expect(trial.run_weights_gradient());
    expect(trial.run_rows_gradient());
    expect(trial.run_norms());
    expect(trial.run_update(adagrad));
    expect_strict_refusal(workload, message);
  }

  static void expect_strict_refusal(Workload workload, const std::string& message) {
    workload.strict = true;
    EmbeddingTrial trial(workload, device());
    EXPECT_TRUE(throws(message, [&] { trial.launch_lookup(); })) << trial.describe();
    if (workload.pooling != Pooling::max) {
      EXPECT_TRUE(throws(message, [&] { trial.launch_weights_gradient(); })) << trial.describe();
    }
    EXPECT_TRUE(throws(message, [&] { trial.launch_update(adagrad); })) << trial.describe();
    EXPECT_EQ(trial.changes(), "") << trial.describe();
    EXPECT_EQ(trial.report(), "") << "It was reported twice: " << trial.describe();
  }

  /// For offsets that fall. Two bags may then share a position, which only a pooled lookup counts
  /// in both: the other calls have only to be safe, and to report as the host does. Returns the
  /// report.
  static std::string expect_agreement(const Workload& workload) {
    if (workload.pooling != Pooling::none) {
      EXPECT_TRUE(EmbeddingTrial(workload, device()).run_lookups());
    }
    EmbeddingTrial trial(workload, device());
    EmbeddingTrial on_host(workload, host);
    const auto expect_same = [&](const auto& launch) {
      for (EmbeddingTrial* each : {&trial, &on_host}) {
        launch(*each);
        EXPECT_TRUE(each->check_surroundings());
      }
      EXPECT_EQ(trial.last_report(), on_host.last_report()) << trial.describe();
    };
    expect_same([](EmbeddingTrial& each) { each.launch_lookup(); });
    expect_same([](EmbeddingTrial& each) { each.launch_weights_gradient(); });
    EXPECT_TRUE(trial.run_update(sgd));
    return trial.last_report();
  }
};

TILEWRIGHT_SUITE(EmbeddingBadBags, BadBagsTest, back_ends());

TEST_P(EmbeddingBadBags, AnotherTablesPaddingDoesNotChangeWhatABadMeanDividesBy) {
  Workload workload = good_bags(Pooling::mean);
  workload.tables[1].padding_index = 5;
  workload.indices[5] = -1;
  expect_report(workload,
                "bad index for table 0 (feature 1): indices[5] is -1, but the table has 30 rows");
}

TEST_P(EmbeddingBadBags, AnIndexBelowZeroOrEqualToTheRowCount) {
  for (const Pooling pooling : all_poolings) {
    Workload workload = good_bags(pooling);
    workload.indices[7] = 30;
    expect_report(workload,
                  "bad index for table 0 (feature 1): indices[7] is 30, but the table has 30 rows");
    workload.indices[5] = -1;
    expect_report(workload,
                  "bad index for table 0 (feature 1): indices[5] is -1, but the table has 30 rows");
    workload.indices[0] = 10;  // The other table has such a row.
    expect_report(workload,
                  "bad index for table 1 (feature 0): indices[0] is 10, but the table has 10 rows");
    if (HasFailure()) return;
  }
}

TEST_P(EmbeddingBadBags, AnIndexIsNotCutTo32Bits) {
  using Wide = std::numeric_limits<std::int64_t>;
  for (const std::int64_t index :
       {two_to_32 + 1, 1 - two_to_32, two_to_32 - 1, Wide::max(), Wide::min()}) {
    Workload workload = good_bags(Pooling::mean);
    workload.index_bits = 64;
    workload.indices[2] = index;
    expect_report(workload, "bad index for table 1 (feature 0): indices[2] is " +
                                std::to_string(index) + ", but the table has 10 rows");
    if (HasFailure()) return;
  }
}

TEST_P(EmbeddingBadBags, AnyIndexIntoATableWithNoRows) {
  expect_report({.tables = {{.rows = 0}, {}}, .offsets = {0, 1, 2}, .indices = {0, 0}},
                "bad index for table 0 (feature 0): indices[0] is 0, but the table has 0 rows");
}

TEST_P(EmbeddingBadBags, ASkippedIndexAddsNoBiasAndNoNanFromItsWeight) {
  for (const Format format : all_formats) {
    EmbeddingTrial trial({.tables = {{format, 16, 4}},
                          .offsets = {0, 1, 4},
                          .indices = {4, 1, -1, 2},
                          .weights = contiguous,
                          .skip_bad_indices = true},
                         device());
    fill(block(trial.weights().shadow(), 0, 2, 1, 1), std::numeric_limits<float>::quiet_NaN());
    trial.weights().upload();
    EXPECT_TRUE(trial.run_everything());
  }
}

TEST_P(EmbeddingBadBags, SkippingLeavesOutBadIndicesButNotBadOffsets) {
  for (const Pooling pooling : all_poolings) {
    Workload workload = good_bags(pooling);
    workload.skip_bad_indices = true;
    workload.indices[0] = workload.indices[5] = -1;
    workload.indices[1] = 10;
    for (const bool strict : {true, false}) {
      workload.strict = strict;
      EmbeddingTrial trial(workload, device());
      EXPECT_TRUE(trial.run_everything());
      EXPECT_EQ(trial.last_report(), "");
    }
    workload.offsets.back() = 9;
    expect_report(workload,
                  "bad offset for table 0 (feature 1): offsets[6] is 9, but it must be "
                  "from 0 to the number of indices, 8");
  }
}

TEST_P(EmbeddingBadBags, ALastBagIsNotDropped) {
  for (const Pooling pooling : all_poolings) {
    expect_report(
        {.tables = {{}}, .pooling = pooling, .offsets = {0, 2, 4}, .indices = {0, 1, 2, 3, 4, 5}},
        "bad offset for table 0 (feature 0): offsets[2] is 4 and is the last, but there are 6 "
        "indices: turn off include_last_offset if the rest are a bag, or set padded if they are "
        "padding");
  }
}

TEST_P(EmbeddingBadBags, AFirstBagIsNotDropped) {
  for (const Pooling pooling : all_poolings) {
    expect_report(
        {.tables = {{}}, .pooling = pooling, .offsets = {2, 4, 6}, .indices = {0, 1, 2, 3, 4, 5}},
        "bad offset for table 0 (feature 0): offsets[0] is 2, but the first must be 0: set padded "
        "if the indices before it are padding");
  }
}

TEST_P(EmbeddingBadBags, OfThousandsOfBadIndicesNoneButTheFirstIsNamed) {
  for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
    Workload workload{.pooling = pooling, .batch = 1500, .lengths = {2}};
    for (int position = 0; position < 6000; ++position) {
      workload.indices.push_back(position < 777 || position % 5 == 0 ? position % 23 : position);
    }
    expect_report(
        workload,
        "bad index for table 0 (feature 0): indices[777] is 777, but the table has 23 rows");
  }
}

TEST_P(EmbeddingBadBags, AnOffsetOutsideTheIndices) {
  const std::string rule = ", but it must be from 0 to the number of indices, 8";
  for (const Pooling pooling : all_poolings) {
    Workload workload = good_bags(pooling);
    workload.indices[1] = 10;  // It comes earlier, but offsets come first.
    workload.offsets.back() = 9;
    expect_report(workload, "bad offset for table 0 (feature 1): offsets[6] is 9" + rule);
    workload.offset_bits = 64;
    workload.offsets.back() = two_to_32 + 8;
    expect_report(workload, "bad offset for table 0 (feature 1): offsets[6] is 4294967304" + rule);
    workload.offsets.front() = -1;
    expect_report(workload, "bad offset for table 1 (feature 0): offsets[0] is -1" + rule);
    if (HasFailure()) return;
  }
}

TEST_P(EmbeddingBadBags, AStrayOffsetDoesNotSpoilOtherBags) {
  for (const Pooling pooling : all_poolings) {
    for (const int stray : {-1, 99}) {
      for (int place = 1; place < 8; ++place) {
        Workload workload{.pooling = pooling, .indices = {0, 1, 2, 3, 4, 5, 6, 7}};
        for (int i = 0; i <= 8; ++i)
          workload.offsets.push_back(i / 2 == place / 2 && i >= place ? stray : i);
        ASSERT_TRUE(EmbeddingTrial(workload, device()).run_everything());
      }
    }
  }
}

TEST_P(EmbeddingBadBags, AnOffsetIsNotTrustedBecauseThereAreNoIndices) {
  for (const Pooling pooling : all_poolings) {
    EmbeddingTrial trial({.pooling = pooling, .lengths = {0}}, device());
    fill(block(trial.offsets().shadow(), 0, 10, 1, 1), 0x1p-149F);  // The bits of 1.
    trial.offsets().upload();
    EXPECT_TRUE(trial.run_everything());
  }
}

TEST_P(EmbeddingBadBags, OffsetsThatFall) {
  const std::string message =
      "bad offset for table 0 (feature 0): offsets[2] is 2, but the offset before it is 3";
  for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
    const Workload workload{.tables = {{}}, .pooling = pooling, .offsets = {0, 3, 2, 5}};
    EXPECT_EQ(expect_agreement(workload), message);
    expect_strict_refusal(workload, message);
  }
}

TEST_P(EmbeddingBadBags, RandomBagsAreNeitherUnsafeNorTreatedDifferentlyOnAGpu) {
  std::mt19937 random(1);
  for (int turn = 0; turn < 16 && !HasFailure(); ++turn) {
    Workload workload{.tables = {{Format::f32, 5, 9}, {Format::f32, 5, 14}, {Format::f32, 5, 11}},
                      .pooling = turn % 2 == 0 ? Pooling::sum : Pooling::none,
                      .offset_bits = turn % 4 < 2 ? 32 : 64};
    const int count = 20 * (turn + 1);
    const auto draw = [&](int size) { return static_cast<int>(random() % (size + 4)) - 2; };
    const int bags = 3 * (turn + 2);
    for (int i = 0; i <= bags; ++i)
      workload.offsets.push_back(random() % 3 == 0 ? draw(count) : i * count / bags);
    for (int i = 0; i < count; ++i) workload.indices.push_back(draw(10));
    EXPECT_NE(expect_agreement(workload), "");
  }
}

TEST_P(EmbeddingBadBags, StrictModeDoesNotRefuseGoodBags) {
  for (const Pooling pooling : all_poolings) {
    Workload workload = good_bags(pooling);
    workload.strict = true;
    EXPECT_TRUE(EmbeddingTrial(workload, device()).run_everything());
    EXPECT_TRUE(EmbeddingTrial({.pooling = pooling, .batch = 0, .strict = true}, device())
                    .run_everything());
  }
}

using EmbeddingLateReports = OnGpu;

Workload with_bad_index(int position) {
  Workload workload = good_bags(Pooling::sum);
  workload.indices[position] = 31;
  return workload;
}

TEST_F(EmbeddingLateReports, AreThrownOnceByTheNextCallAndNotByOtherTables) {
  EmbeddingTrial good(good_bags(Pooling::sum), any_gpu);
  EmbeddingTrial bad(with_bad_index(4), any_gpu);
  const auto next_call = [&] {
    bad.library().lookup(good.bags(), good.output().view(), {.stream = bad.stream});
  };
  for (int round = 0; round < 3; ++round) {
    bad.launch_lookup();
    bad.await();
    EXPECT_TRUE(good.run_lookups());
    EXPECT_TRUE(throws("indices[4] is 31", next_call));
    EXPECT_EQ(good.changes(), "");
    next_call();
    EXPECT_TRUE(good.check_lookup());
    EXPECT_EQ(bad.report(), "");
  }
}

TEST_F(EmbeddingLateReports, OneThatWasTakenDoesNotHideALaterPosition) {
  const EmbeddingTrial late(with_bad_index(6), any_gpu);
  Workload workload = good_bags(Pooling::sum);
  workload.offsets.front() = -1;
  EmbeddingTrial early(workload, any_gpu);
  ASSERT_TRUE(early.run_lookups());
  early.library().lookup(late.bags(), late.output().view(), {.stream = early.stream});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "indices[6] is 31", early.report());
}

TEST_F(EmbeddingLateReports, NeitherBreakACaptureNorAreLostToIt) {
  EmbeddingTrial trial(with_bad_index(4), any_gpu);
  trial.launch_lookup();
  trial.await();
  const Graph graph([&] { trial.launch_lookup(); });
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "indices[4] is 31", trial.report());
}

// The stream is held until the calls have returned, so one that waited would never return.
TEST_F(EmbeddingLateReports, CostNoWait) {
  EmbeddingTrial trial(with_bad_index(4), any_gpu);
  trial.launch_lookup();
  trial.await();
  std::binary_semaphore gate(0);
  require(cudaLaunchHostFunc(
      trial.stream, [](void* held) { static_cast<std::binary_semaphore*>(held)->acquire(); },
      &gate));
  EXPECT_TRUE(throws("indices[4] is 31", [&] { trial.launch_lookup(); }));
  EXPECT_NO_THROW(trial.launch_lookup());
  gate.release();
  EXPECT_TRUE(trial.check_lookup());
}

}  // namespace
}  // namespace tilewright::test
