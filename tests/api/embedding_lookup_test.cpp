// Lookups give the right values at any size, type and layout, on every kernel that takes them.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/fixtures.hpp"

namespace tilewright::test {
namespace {

class LookupTest : public OnEachBackEnd {
 protected:
  static testing::AssertionResult looks_up(const Workload& workload) {
    return EmbeddingTrial(workload, device()).run_lookups();
  }
};

TILEWRIGHT_SUITE(EmbeddingLookup, LookupTest, back_ends());

TEST_P(EmbeddingLookup, NoColumnIsLostAtTheEdgeOfAVectorOrAWave) {
  int turn = 0;
  for (const Format format : all_formats) {
    for (const int dim : edge_dims) {
      const Workload workload{.tables = {{format, dim, 11}},
                              .pooling = all_poolings[turn % 11 % 3],
                              .batch = dim > 1000 ? 4 : 7};
      const testing::AssertionResult result = looks_up(varied(workload, turn++));
      EXPECT_TRUE(result);
      if (!result) break;  // One failure for each format says enough.
    }
  }
}

TEST_P(EmbeddingLookup, NoIndexIsLostAtTheEdgeOfABatchOfLoads) {
  int turn = 0;
  for (const TableShape& table : std::vector<TableShape>{{Format::f32, 1},
                                                         {Format::f32, 16},
                                                         {Format::f16, 64},
                                                         {Format::bf16, 128},
                                                         {Format::f32, 132},
                                                         {Format::fbgemm_int8, 32},
                                                         {Format::torch_int4, 24}}) {
    for (const int length : {0, 1, 7, 8, 9, 31, 32, 33, 63, 64, 65, 1000}) {
      const Workload workload{.tables = {table},
                              .pooling = turn % 11 < 8 ? Pooling::sum : Pooling::mean,
                              .batch = length > 100 ? 2 : 9,
                              .lengths = {length}};
      ASSERT_TRUE(looks_up(varied(workload, turn++)));
    }
  }
}

TEST_P(EmbeddingLookup, ALongBagDoesNotDisturbItsShortNeighbours) {
  int turn = 0;
  for (const int dim : {3, 8, 32, 128}) {
    for (const Pooling pooling : all_poolings) {
      const Workload workload{
          .tables = {{Format::f16, dim}, {Format::f16, dim}},
          .pooling = pooling,
          .batch = 11,
          .lengths = {0, 1, 1000, 0, 0, 7, 65, 8, 1, 9, 31, 64, 2, 32, 33, 63, 0}};
      ASSERT_TRUE(looks_up(varied(workload, turn++)));
    }
  }
}

TEST_P(EmbeddingLookup, NoSampleIsLostInAPartialWaveOrBlock) {
  int turn = 0;
  for (const int batch : {0, 1, 2, 31, 32, 33, 63, 65, 257, 1031}) {
    for (const std::vector<int>& lengths : {std::vector{1}, {2, 0, 1, 5}}) {
      const int dim = batch > 100 ? 4 : 4 << (turn % 6);
      const Workload workload{
          .tables = {{Format::f32, dim}, {Format::f32, dim}, {Format::f32, dim}},
          .pooling = all_poolings[turn % 11 % 3],
          .batch = batch,
          .lengths = lengths};
      ASSERT_TRUE(looks_up(varied(workload, turn++)));
    }
  }
}

// With few bags a wave takes one at a time. These are enough for it to take several.
TEST_P(EmbeddingLookup, NoBagIsLostWhenAWaveTakesMany) {
  const std::int64_t batch = device() == host ? 1003 : 70'003;
  EXPECT_TRUE(looks_up({.tables = {{Format::f16, 8, 500}}, .batch = batch, .lengths = {1}}));
  EXPECT_TRUE(looks_up({.tables = {{Format::f32, 4, 500}, {Format::f32, 1, 500}},
                        .pooling = Pooling::mean,
                        .batch = batch,
                        .lengths = {1, 0, 3, 2, 1, 0, 1},
                        .weights = contiguous}));
  EXPECT_TRUE(looks_up(
      {.tables = {{Format::f16, 72, 500}}, .batch = batch / 4, .lengths = {1, 2, 0, 1, 1}}));
}

// Waves take more bags of a feature with short ones, and of a row's narrow last slice.
TEST_P(EmbeddingLookup, NoBagIsLostWhenFeaturesDifferInLengthAndWidth) {
  const int batch = device() == host ? 203 : 10'003;
  Workload workload{
      .tables = {{Format::f16, 16, 500}, {Format::f32, 136, 500}, {Format::f32, 4, 9}},
      .feature_table = {0, 1, 2, 0, 1},
      .offsets = {0}};
  for (const int longest : {24, 2, 0, 1, 5}) {
    for (int sample = 0; sample < batch; ++sample) {
      workload.offsets.push_back(workload.offsets.back() + sample % (longest + 1));
    }
  }
  EXPECT_TRUE(looks_up(workload));
}

TEST_P(EmbeddingLookup, NoMixOfIndexWidthsWeightsPoolingAndOutputTypeIsMishandled) {
  for (const int index_bits : {32, 64}) {
    for (const int offset_bits : {32, 64}) {
      for (const Pooling pooling : all_poolings) {
        for (const DType out_dtype : {f32, f16, bf16}) {
          Workload workload{.tables = {{Format::f16, 40}, {Format::f16, 40}},
                            .pooling = pooling,
                            .index_bits = index_bits,
                            .offset_bits = offset_bits,
                            .out_dtype = out_dtype,
                            .values = reals};
          ASSERT_TRUE(looks_up(workload));
          workload.weights = contiguous;
          ASSERT_TRUE(looks_up(workload));
        }
      }
    }
  }
}

TEST_P(EmbeddingLookup, TablesOfDifferentDimsAndFormatsDoNotShiftEachOthersColumns) {
  int turn = 0;
  for (const std::vector<int>& dims :
       {std::vector{1, 3, 4096, 128, 5, 64, 33}, {8, 256, 16, 520, 32, 128, 64}}) {
    for (const bool mixes_formats : {false, true}) {
      for (const Pooling pooling : {Pooling::sum, Pooling::mean}) {
        Workload workload{.tables = {}, .pooling = pooling, .batch = 6};
        for (int i = 0; i < std::ssize(dims); ++i) {
          workload.tables.push_back(
              {all_formats[(turn + (mixes_formats ? i : 0)) % 7], dims[i], 5 + i});
        }
        ASSERT_TRUE(looks_up(varied(workload, turn++)));
      }
    }
  }
  Workload unpooled{.tables = {}, .pooling = Pooling::none};
  for (const Format format : all_formats) unpooled.tables.push_back({format, 24});
  EXPECT_TRUE(looks_up(unpooled));
}

TEST_P(EmbeddingLookup, AFeatureDoesNotReadTheTableOfItsOwnNumber) {
  for (const Pooling pooling : all_poolings) {
    const int other_dim = pooling == Pooling::none ? 16 : 36;
    EXPECT_TRUE(looks_up(
        {.tables = {{Format::f32, 16, 3}, {Format::bf16, 7, 9}, {Format::f16, other_dim, 40}},
         .feature_table = {2, 0, 2, 2, 0},
         .pooling = pooling}));
  }
}

TEST_P(EmbeddingLookup, HundredsOfFeaturesAreNotTooMany) {
  Workload workload{.tables = {{Format::f32, 4}, {Format::f16, 24}, {Format::f32, 1}}, .batch = 3};
  for (int feature = 0; feature < 700; ++feature) workload.feature_table.push_back(feature % 3);
  EXPECT_TRUE(looks_up(workload));
}

TEST_P(EmbeddingLookup, APaddedOrMisalignedTableIsNotReadInVectors) {
  int turn = 0;
  for (const Format format : all_formats) {
    for (const Layout& layout :
         {Layout{.pad = 16}, Layout{.packed = true, .pad = 1}, Layout{.packed = true, .pad = 2},
          Layout{.pad = 4}, Layout{.offset = 1}, Layout{.offset = 2}, Layout{.offset = 4}}) {
      const int dim = std::array{64, 8, 136, 30}[turn % 4];
      ASSERT_TRUE(looks_up(varied({.tables = {{format, dim}, {format, dim, 9, layout}}}, turn++)));
    }
  }
}

TEST_P(EmbeddingLookup, AStridedOrMisalignedOutputIsNotWrittenInVectors) {
  for (const Layout& output :
       {misaligned, Layout{.offset = 2}, Layout{.offset = 4}, Layout{.pad = 1}, Layout{.pad = 8},
        by_columns, Layout{.col_step = 2}, Layout{.row_step = -1}, Layout{.col_step = -1}}) {
    for (const DType out_dtype : {f32, bf16}) {
      for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
        ASSERT_TRUE(looks_up({.tables = {{Format::f16, 32}, {Format::f16, 32}},
                              .pooling = pooling,
                              .out_dtype = out_dtype,
                              .output = output}));
      }
    }
  }
}

TEST_P(EmbeddingLookup, TheWeightsStrideIsNotIgnored) {
  for (const Layout& weights :
       {misaligned, Layout{.col_step = 3}, Layout{.col_step = -1}, Layout{.col_step = 0}}) {
    EXPECT_TRUE(looks_up({.weights = weights, .values = reals}));
  }
}

TEST_P(EmbeddingLookup, EmptyBagsGiveZerosAndNotNanForTheMean) {
  for (const Pooling pooling : all_poolings) {
    EXPECT_TRUE(looks_up({.pooling = pooling, .lengths = {0}, .weights = contiguous}));
    EXPECT_TRUE(looks_up({.pooling = pooling, .lengths = {0, 0, 2}}));
  }
}

TEST_P(EmbeddingLookup, EmptyViewsNeedNoPointers) {
  EmbeddingTrial trial({.tables = {{.rows = 0}}, .lengths = {0}}, device());
  Table table = trial.tables().front();
  table.data = nullptr;
  embedding::Bags bags = trial.bags();
  bags.indices.data = nullptr;
  const EmbeddingTables tables({&table, 1});
  tables.lookup(bags, trial.output().view(), {.stream = trial.stream});
  EXPECT_TRUE(trial.check_lookup());
}

// What lies outside the bags is no index at all, so it must not even be reported.
TEST_P(EmbeddingLookup, IndicesBeforeTheFirstOffsetAndPaddingAfterTheLastAreIgnored) {
  for (const Pooling pooling : all_poolings) {
    Workload workload{.pooling = pooling,
                      .offsets = {2, 3, 5, 5, 6},
                      .indices = {-1, 99, 4, 22, 0, 7, 23, 1},
                      .weights = contiguous,
                      .padded = true};
    workload.indices.resize(300, -5);
    for (const bool strict : {false, true}) {
      workload.strict = strict;
      EXPECT_TRUE(EmbeddingTrial(workload, device()).run_everything());
    }
  }
}

TEST_P(EmbeddingLookup, NoBagIsLostWithoutTheLastOffsetOrWithoutAny) {
  int turn = 0;
  for (const Pooling pooling : all_poolings) {
    for (const std::int64_t batch : {0, 1, 37}) {
      const Workload ragged{.pooling = pooling, .batch = batch, .given = Offsets::all_but_last};
      ASSERT_TRUE(EmbeddingTrial(varied(ragged, turn++), device()).run_everything());
      for (const int length : {0, 1, 7}) {
        const Workload even{
            .pooling = pooling, .batch = batch, .lengths = {length}, .given = Offsets::none};
        ASSERT_TRUE(EmbeddingTrial(varied(even, turn++), device()).run_everything());
      }
    }
  }
}

// With three rows, some bags are all padding.
TEST_P(EmbeddingLookup, PaddingIsNeitherPooledNorCountedNorTrained) {
  int turn = 0;
  for (const Pooling pooling : all_poolings) {
    for (const Format format : all_formats) {
      for (const std::vector<int>& lengths : {std::vector{1, 1, 0}, {3, 0, 1, 9, 2, 70, 4}}) {
        const int dim = std::array{4, 33, 128, 200, 16}[turn % 5];
        const Workload workload{.tables = {{format, dim, 3, contiguous, 0},
                                           {format, dim, 3},
                                           {format, dim, 4, contiguous, 3}},
                                .pooling = pooling,
                                .batch = 9,
                                .lengths = lengths};
        ASSERT_TRUE(EmbeddingTrial(varied(workload, turn++), device()).run_everything());
      }
    }
  }
}

// Small integers tie often, and only the first of them may get the gradient.
TEST_P(EmbeddingLookup, AMaximumIsNotZeroForNegativeRowsNorSharedByEqualOnes) {
  int turn = 0;
  for (const Format format : all_formats) {
    for (const int dim : {1, 3, 8, 33, 128, 132, 520}) {
      Workload workload =
          varied({.tables = {{format, dim}, {format, 4}}, .pooling = Pooling::max}, turn++);
      if (turn % 3 == 0) workload.values = {.low = -3, .high = -1, .integers = true};
      ASSERT_TRUE(EmbeddingTrial(workload, device()).run_everything());
    }
  }
}

TEST_P(EmbeddingLookup, FbgemmsRowsNeedNoPadding) {
  for (const auto& [format, bytes] :
       {std::pair(Format::fbgemm_int8, 36), {Format::fbgemm_int4, 20}}) {
    EmbeddingTrial trial({.tables = {{format, 32}}}, device());
    const Matrix padded = trial.table(0).shadow();
    const Shadowed tight(device(), e4m3, {.rows = padded.rows, .cols = bytes}, contiguous, true);
    for (std::int64_t row = 0; row < padded.rows; ++row) {
      std::ranges::copy(bytes_of(block(padded, row, 0, 1, bytes)),
                        bytes_of(block(tight.shadow(), row, 0, 1, bytes)).begin());
    }
    tight.upload();
    const Table table{tight.view().data, format, padded.rows, 32, bytes, device()};
    EmbeddingTables({&table, 1})
        .lookup(trial.bags(), trial.output().view(), {.stream = trial.stream});
    EXPECT_TRUE(trial.check_lookup());
  }
}

// A kernel that pads a bag with row 0, or with a neighbour's row, at a weight of zero fails this.
TEST_P(EmbeddingLookup, ANanOrAnInfinityReachesNoBagButItsOwn) {
  for (const Format format : float_formats) {
    for (const int dim : {4, 33, 128}) {
      for (const Pooling pooling : all_poolings) {
        EmbeddingTrial trial({.tables = {{format, dim, 6}},
                              .pooling = pooling,
                              .offsets = {0, 1, 4, 4, 6, 7, 9, 10, 13},
                              .indices = {1, 2, 0, 3, 1, 2, 5, 3, 4, 1, 2, 3, 4},
                              .weights = contiguous,
                              .values = {.low = 1, .high = 3, .integers = true}},
                             device());
        fill(block(trial.table(0).shadow(), 0, 0, 1, dim), NAN);
        fill(block(trial.table(0).shadow(), 5, dim - 1, 1, 1), INFINITY);
        fill(block(trial.weights().shadow(), 0, 9, 1, 1), NAN);
        trial.table(0).upload();
        trial.weights().upload();
        ASSERT_TRUE(trial.run_lookups());
      }
    }
  }
}

TEST_P(EmbeddingLookup, ASumOf16BitRowsIsNotKeptIn16Bits) {
  for (const Format format : {Format::f16, Format::bf16}) {
    EXPECT_TRUE(looks_up({.tables = {{format, 16}},
                          .batch = 2,
                          .lengths = {5000},
                          .out_dtype = storage_of(format),
                          .values = {.low = 1, .high = 3, .integers = true}}));
  }
}

TEST_P(EmbeddingLookup, NoBitChangesOnARepeat) {
  EmbeddingTrial trial({.tables = {{Format::f32, 20}, {Format::f16, 256}},
                        .batch = 40,
                        .lengths = {70, 3, 300},
                        .values = reals},
                       device());
  for (const std::string& kernel : trial.library().explain(trial.bags()).candidates) {
    trial.launch_lookup(kernel);
    trial.output().accept();
    for (int round = 0; round < 3; ++round) {
      blank(trial.output().view());
      trial.launch_lookup(kernel);
      ASSERT_EQ(trial.changes(), "") << trial.describe();
    }
  }
}

TEST_P(EmbeddingLookup, AMovedSetOfTablesDoesNotNeedTheArraysThatDescribedIt) {
  EmbeddingTrial trial(
      {.tables = {{Format::f16, 5}, {Format::f32, 12}}, .feature_table = {1, 0, 1}}, device());
  std::vector<Table> tables = trial.tables();
  std::vector feature_table{1, 0, 1};
  EmbeddingTables first(tables, {.feature_table = feature_table});
  std::ranges::fill(tables, Table{});
  std::ranges::fill(feature_table, -1);
  EmbeddingTables second(trial.tables());
  EXPECT_EQ(second.output_dim(), 17);
  second = EmbeddingTables(std::move(first));
  EXPECT_EQ(second.output_dim(), 29);
  second.lookup(trial.bags(), trial.output().view(), {.stream = trial.stream});
  EXPECT_TRUE(trial.check_lookup());
}

TEST_P(EmbeddingLookup, ExplainNeedsNoDataAndListsItsChoiceFirst) {
  const EmbeddingTrial trial(
      {.tables = {{Format::f16, 8}, {Format::f16, 256}}, .feature_table = {0, 1, 0}}, device());
  embedding::Bags sizes = trial.bags();
  sizes.indices.data = sizes.offsets.data = nullptr;
  const embedding::Explanation plan = trial.library().explain(sizes);
  ASSERT_FALSE(plan.candidates.empty());
  EXPECT_EQ(plan.candidates.front(), plan.kernel);
  EXPECT_EQ(plan.candidates, trial.library().explain(trial.bags()).candidates);
  EXPECT_EQ(std::set(plan.candidates.begin(), plan.candidates.end()).size(),
            plan.candidates.size());
  if (device() == host) return;
  ASSERT_EQ(plan.lanes.size(), 3);
  EXPECT_LT(plan.lanes[0], plan.lanes[1]);
}

// The harness must be able to fail: each fault here is planted, and has to be found.
BACK_END_SUITE(EmbeddingHarness);

TEST_P(EmbeddingHarness, DoesNotMissACallThatDidNothing) {
  EmbeddingTrial trial({}, device());
  EXPECT_FALSE(trial.check_lookup());
  EXPECT_FALSE(trial.check_weights_gradient());
  EXPECT_FALSE(trial.check_update_with(sgd));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, " moments\n",
                      trial.check_update_with(adagrad).message());
}

TEST_P(EmbeddingHarness, DoesNotMissOneUlpInAnExactResultOrASmallErrorInAnother) {
  for (const Values& values : {small_integers, reals}) {
    EmbeddingTrial trial({.values = values}, device());
    trial.launch_lookup();
    const float right = value_at(trial.output().view(), 3, 2);
    fill(block(trial.output().view(), 3, 2, 1, 1),
         values.integers ? std::nextafter(right, INFINITY) : right + 1e-4F);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "1 of 80 elements\n  [3, 2]",
                        trial.check_lookup().message());
  }
}

TEST_P(EmbeddingHarness, DoesNotMissAStrayWrite) {
  EmbeddingTrial trial({}, device());
  trial.launch_lookup();
  fill(block(trial.output().view(), 5, 0, 1, 1), 0.0F);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "Stray writes", trial.check_lookup().message());
  trial.launch_lookup();
  fill(block(trial.table(1).view(), 2, 0, 1, 1), 9.0F);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "table 1: changed", trial.check_lookup().message());
}

}  // namespace
}  // namespace tilewright::test
