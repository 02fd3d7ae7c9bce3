// Tables and outputs past what 32 bits can index. Few of their rows are ever touched, so the host
// never commits the memory.
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/large.hpp"
#include "support/quantising.hpp"
#include "support/streams.hpp"

namespace tilewright::test {
namespace {

constexpr int rows = 5;
constexpr std::array<std::int64_t, 9> small_indices{4, 0, 2, 4, 3, 1, 4, 2, 0};

class LargeTablesTest : public LargeTest {
 protected:
  /// Room for just over 2^31 16-bit elements.
  static Memory make_arena() { return {device(), 2 * (two_to_31 + (1 << 20))}; }

  static void copy_rows(const Matrix& to, const Matrix& from) {
    for (std::int64_t row = 0; row < from.rows; ++row) {
      const std::span<std::byte> bytes = bytes_of(block(from, row, 0, 1, from.cols));
      copy_bytes(device(), bytes_of(block(to, row, 0, 1, to.cols)).data(), bytes.data(),
                 bytes.size());
    }
  }

  /// Rows that `gap` others part, in a matrix that starts at the arena's start.
  static Matrix spread_out(Matrix view, const Memory& arena, std::int64_t gap) {
    view.data = arena.data();
    view.row_stride = view.cols * gap;
    return view;
  }

  /// The gap that puts the last row just past 2^32 bytes.
  static std::int64_t gap_for(const Matrix& view) {
    return (2 * two_to_31 / (view.rows - 1) /
            std::ssize(bytes_of(block(view, 0, 0, 1, view.cols)))) +
           1;
  }

  /// A trial's small table is moved into a vast one, and the results are moved back to be judged.
  static void expect_right_in_a_vast_table(Format format, std::int64_t dim, int index_bits) {
    const Memory arena = make_arena();
    Workload workload{.tables = {{format, dim, rows}},
                      .offsets = {0, 1, 4, 9},
                      .indices = {small_indices.begin(), small_indices.end()},
                      .index_bits = index_bits};
    EmbeddingTrial small(workload, device());
    const std::int64_t gap = gap_for(small.table(0).view());
    const Matrix used_rows = spread_out(small.table(0).view(), arena, gap);
    copy_rows(used_rows, small.table(0).view());

    for (std::int64_t& index : workload.indices) index *= gap;
    const EmbeddingTrial far(workload, device());
    const Table table{arena.data(), format, ((rows - 1) * gap) + 1, dim, 0, device()};
    const EmbeddingTables vast({&table, 1});
    SCOPED_TRACE("In a table of " + std::to_string(table.rows) + " rows");

    for (const std::string& kernel : vast.explain(far.bags()).candidates) {
      vast.lookup(far.bags(), small.output().view(), {.kernel = kernel, .stream = small.stream});
      EXPECT_TRUE(small.check_lookup()) << kernel;
    }
    vast.weights_gradient(far.bags(), small.gradient().view(),
                          as_vector(small.weights_gradient().view()), small.stream);
    EXPECT_TRUE(small.check_weights_gradient());
    if (!is_quantised(format)) {
      vast.update(far.bags(), small.gradient().view(), {.lr = sgd.lr, .stream = small.stream});
      copy_rows(small.table(0).view(), used_rows);
      EXPECT_TRUE(small.check_update_with(sgd));
    }
    EXPECT_NO_THROW(vast.check(small.stream));
  }
};

TILEWRIGHT_SUITE(EmbeddingLimits, LargeTablesTest, back_ends());

TEST_P(EmbeddingLimits, AnInt32IndexTimesTheDimDoesNotWrap) {
  expect_right_in_a_vast_table(Format::f16, 128, 32);
  expect_right_in_a_vast_table(Format::bf16, 3, 32);
  expect_right_in_a_vast_table(Format::fbgemm_int8, 64, 32);
  expect_right_in_a_vast_table(Format::torch_int4, 10, 32);
}

TEST_P(EmbeddingLimits, ARowPast31BitsIsNotNegative) {
  expect_right_in_a_vast_table(Format::f16, 1, 64);
}

// With this table between them, the numbers of the others' rows differ only in a 33rd bit. No
// feature has it, so it needs no memory.
TEST_P(EmbeddingLimits, TablesWithOver32BitsOfRowsBetweenThemAreNotConfused) {
  EmbeddingTrial trial({.tables = {{Format::f32, 4, 8}, {Format::f32, 4, 8}}, .batch = 40},
                       device());
  const Table between{.data = reinterpret_cast<const void*>(std::uintptr_t{1} << 60),
                      .rows = (2 * two_to_31) - 8,
                      .dim = 1,
                      .device = device() == host ? host : gpu(current_gpu())};
  const std::array tables{trial.tables()[0], between, trial.tables()[1]};
  const EmbeddingTables vast(tables, {.feature_table = std::array{0, 2}});
  const std::array<embedding::Trained, 3> all{{{0}, {1}, {2}}};
  vast.update(trial.bags(), trial.gradient().view(),
              {.lr = sgd.lr, .stream = trial.stream, .tables = all});
  EXPECT_TRUE(trial.check_update_with(sgd));
}

TEST_P(EmbeddingLimits, NoOffsetIntoTheOutputOrTheGradientWraps) {
  const Memory arena = make_arena();
  for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
    EmbeddingTrial trial({.pooling = pooling, .lengths = {1, 2}, .out_dtype = f16}, device());
    const Matrix wide = spread_out(trial.output().view(), arena, gap_for(trial.output().view()));
    for (const std::string& kernel : trial.library().explain(trial.bags()).candidates) {
      blank(wide);
      trial.library().lookup(trial.bags(), wide, {.kernel = kernel, .stream = trial.stream});
      copy_rows(trial.output().view(), wide);
      EXPECT_TRUE(trial.check_lookup()) << kernel;
    }
    copy_rows(wide, trial.gradient().view());
    trial.library().weights_gradient(trial.bags(), wide, as_vector(trial.weights_gradient().view()),
                                     trial.stream);
    EXPECT_TRUE(trial.check_weights_gradient());
    trial.library().update(trial.bags(), wide, {.lr = sgd.lr, .stream = trial.stream});
    EXPECT_TRUE(trial.check_update_with(sgd));
  }
}

TEST_P(EmbeddingLimits, NoOffsetIntoTheValuesOrTheTableWrapsInQuantising) {
  const Memory arena = make_arena();
  for (const Format format : {Format::fbgemm_int4, Format::torch_int8}) {
    const Quantising near({.format = format, .dim = 40, .rows = rows}, device());
    const Matrix far_values = spread_out(near.values.view(), arena, gap_for(near.values.view()));
    copy_rows(far_values, near.values.view());
    embedding::quantize(far_values, near.table, near.stream);
    EXPECT_TRUE(near.check());

    const Matrix far_rows = spread_out(near.bytes.view(), arena, gap_for(near.bytes.view()));
    Table table = near.table;
    table.data = far_rows.data;
    table.row_stride_bytes = far_rows.row_stride;
    blank(far_rows);
    embedding::quantize(near.values.view(), table, near.stream);
    copy_rows(near.bytes.view(), far_rows);
    EXPECT_TRUE(near.check());
  }
}

TILEWRIGHT_SUITE(EmbeddingHuge, LargeTablesTest, testing::Values("gpu"));  // Minutes for a CPU.

// Every row has the same values, so every row must have the same bytes.
TEST_P(EmbeddingHuge, QuantisingOver31BitsOfElementsSkipsNoRow) {
  constexpr std::int64_t dim = 256;
  constexpr std::int64_t count = (two_to_31 / dim) + 3;
  const Quantising one({.format = Format::torch_int8, .dim = dim, .rows = 1}, device());
  const Operand all(device(), e4m3, {.rows = count, .cols = one.bytes.view().cols}, contiguous);
  Matrix values = one.values.view();
  values.rows = count;
  values.row_stride = 0;
  embedding::quantize(values, {all.view().data, Format::torch_int8, count, dim}, one.stream);
  one.launch();
  const auto in_words = [](const Matrix& bytes) {
    return row_major(bytes.data, f32, bytes.rows, bytes.cols / 4);
  };
  EXPECT_EQ(differing_bits(in_words(all.view()), in_words(one.bytes.view())), "");
  EXPECT_TRUE(one.check());
}

}  // namespace
}  // namespace tilewright::test
