// Canonical form must fold what it promises to, and must leave the product the same.
#include "core/canonical.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "formats/sparse/stored.hpp"
#include "select/query.hpp"
#include "select/repacking.hpp"
#include "select/sides.hpp"
#include "views.hpp"

namespace tilewright::test {
namespace {

constexpr std::int64_t apart = 1 << 30;

Matrix dense(int slot, std::int64_t rows, std::int64_t cols, std::int64_t batch = 1) {
  return row_major(at(slot * apart), f16, rows, cols).batched(batch, rows * cols);
}

Product canonical(const Matrix& a, const Matrix& b, const Matrix& d, const Options& options = {}) {
  return canonicalise({a, b, d, options});
}

/// Batch, M and N.
using Sizes = std::tuple<std::int64_t, std::int64_t, std::int64_t>;

Sizes sizes_of(const Product& product) {
  return {product.problem.batch, product.problem.m, product.problem.n};
}

/// The addresses that meet in each multiplication: D, the two factors, C, the bias and the scales.
std::vector<std::array<std::int64_t, 7>> terms_of(const Product& product) {
  const auto& [problem, operands] = product;
  std::vector<std::array<std::int64_t, 7>> terms;
  for (int batch = 0; batch < problem.batch; ++batch) {
    const auto address = [&](const Operand& operand, int row, int col) {
      return offset_of(operand.data, operand.dtype, operand.index(batch, row, col));
    };
    for (int i = 0; i < problem.m; ++i) {
      for (int j = 0; j < problem.n; ++j) {
        for (int k = 0; k < problem.k; ++k) {
          const std::int64_t a = address(operands.a, i, k);
          const std::int64_t b = address(operands.b, k, j);
          const std::int64_t scale_a = address(operands.terms[Term::scale_a], i, 0);
          const std::int64_t scale_b = address(operands.terms[Term::scale_b], 0, j);
          terms.push_back({address(operands.d, i, j), std::min(a, b), std::max(a, b),
                           address(operands.terms[Term::c], i, j),
                           address(operands.terms[Term::bias], i, j), std::min(scale_a, scale_b),
                           std::max(scale_a, scale_b)});
        }
      }
    }
  }
  std::ranges::sort(terms);
  return terms;
}

/// The call read literally, with nothing folded.
Product as_given(const Call& call) {
  const auto operand = [](const std::optional<Matrix>& view) -> Operand {
    if (!view) return {};
    return {view->data, view->batch > 1 ? view->batch_stride : 0,
            view->rows > 1 ? view->row_stride : 0, view->cols > 1 ? view->col_stride : 0,
            view->dtype};
  };
  Product product{{.m = call.d.rows, .n = call.d.cols, .k = call.a.cols, .batch = call.d.batch},
                  {.a = operand(call.a), .b = operand(call.b), .d = operand(call.d)}};
  for (const TermRule& rule : term_rules)
    product.operands.terms[rule.term] = operand(call.terms[rule.term]);
  return product;
}

TEST(Canonical, NoFoldChangesWhichElementsMeet) {
  Dice dice;
  int folded = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const std::int64_t m = dice.between(1, 3);
    const std::int64_t n = dice.between(1, 3);
    const std::int64_t k = dice.between(1, 2);
    const std::int64_t batch = dice.between(1, 3);
    // Often with a batch that carries on from the rows or the columns, as a fold needs.
    const auto view = [&](int slot, std::int64_t rows, std::int64_t cols, std::int64_t count) {
      Matrix matrix = dense(slot, rows, cols);
      if (dice.one_of({false, true})) matrix = col_major(matrix.data, f16, rows, cols);
      return matrix.batched(count, dice.one_of<std::int64_t>({rows * matrix.row_stride,
                                                              cols * matrix.col_stride, 0, -13}));
    };
    const auto or_one = [&](std::int64_t size) { return dice.one_of<std::int64_t>({size, 1}); };
    Options options;
    if (dice.one_of({false, true})) options.bias = vector_of(at(4 * apart), f32, n);
    if (dice.one_of({false, true})) options.scale_a = vector_of(at(5 * apart), f32, or_one(m));
    if (dice.one_of({false, true})) options.scale_b = vector_of(at(6 * apart), f32, or_one(n));
    if (dice.one_of({false, true})) {
      const std::array sizes{or_one(m), or_one(n), or_one(batch)};
      options.beta = 1;
      options.c = view(3, sizes[0], sizes[1], sizes[2]);
    }
    const Call call{view(0, m, k, or_one(batch)), view(1, k, n, or_one(batch)),
                    view(2, m, n, batch), options};
    const Product product = canonicalise(call);
    ASSERT_EQ(terms_of(product), terms_of(as_given(call)))
        << describe(call.a) << "; " << describe(call.b) << "; " << describe(call.d);
    folded += product.problem.batch < batch ? 1 : 0;
  }
  EXPECT_GT(folded, 500) << "Folding is hardly tested.";
}

TEST(Canonical, NoProductIsLeftWithAColumnMajorOutput) {
  const auto with_columns = [](int m, int n) {
    return canonical(dense(0, m, 8), dense(1, 8, n), dense(2, n, m).transposed());
  };
  for (const int m : {2, max_skinny_m, 4096}) {
    EXPECT_EQ(sizes_of(with_columns(m, 200)), Sizes(1, 200, m));
    EXPECT_FALSE(with_columns(m, 200).problem.d_runs_along_m);
  }
}

TEST(Canonical, APackedWeightNeitherChangesSidesNorTakesInTheBatch) {
  const sparse::Weight weight{.data = at(apart), .rows = 4, .cols = 8};
  const Options options;
  const Matrix y = dense(2, 4, 512, 3).transposed();
  const Product product =
      canonicalise({dense(0, 512, 8), sparse::packed_weight(weight), y, options});
  EXPECT_EQ(sizes_of(product), Sizes(3, 512, 4));
  EXPECT_TRUE(product.problem.b.is_packed());
}

TEST(Sides, OnlyASkinnyKernelIsGivenTheShorterSideAsM) {
  const Config skinny{.max_m = 16};
  const Problem tall = canonical(dense(0, 512, 32), dense(1, 32, 16), dense(2, 512, 16)).problem;
  EXPECT_EQ(oriented(Config{}, tall), tall);
  const Problem exchanged = oriented(skinny, tall);
  EXPECT_EQ(exchanged.m, 16);
  EXPECT_EQ(exchanged.a.major, Major::mn);
  EXPECT_EQ(exchanged.b.major, Major::k);
  EXPECT_EQ(oriented(skinny, exchanged), exchanged);
}

TEST(Sides, TheConstantPromiseDoesNotPassToTheOtherOperand) {
  const Operands operands =
      canonical(dense(0, 512, 8).constant(), dense(1, 8, 16), dense(2, 512, 16))
          .transposed()
          .operands;
  EXPECT_EQ(operands.b.data, at(0));
  EXPECT_TRUE(operands.b.is_constant);
  EXPECT_FALSE(operands.a.is_constant);
}

TEST(Canonical, ABatchThatSharesAnOperandIsNotLeftAsManyProducts) {
  const Options biased{.bias = vector_of(at(4 * apart), f16, 512)};
  const Matrix weight = dense(1, 8, 512);
  EXPECT_EQ(sizes_of(canonical(dense(0, 1, 8, 1024), weight, dense(2, 1, 512, 1024), biased)),
            Sizes(1, 1024, 512));
  EXPECT_EQ(sizes_of(canonical(dense(0, 4, 8, 3), weight.batched(3, 0), dense(2, 4, 512, 3))),
            Sizes(1, 12, 512));
  // A shared A stacks the batch along N, and D then runs down its columns.
  EXPECT_EQ(sizes_of(canonical(dense(0, 512, 8), dense(1, 8, 1, 16), dense(2, 512, 1, 16))),
            Sizes(1, 16, 512));
}

TEST(Canonical, NoKernelIsGivenCWhenBetaIsZero) {
  const Options options{.beta = 0, .c = dense(3, 4, 4)};
  EXPECT_EQ(canonical(dense(0, 4, 8), dense(1, 8, 4), dense(2, 4, 4), options)
                .operands.terms[Term::c]
                .data,
            nullptr);
}

TEST(Canonical, NoInputIsGivenTheWrongMajor) {
  const auto view = [](std::int64_t rows, std::int64_t k, std::int64_t row_stride,
                       std::int64_t k_stride, int offset_bytes = 0, DType dtype = f16) {
    return strided(at(offset_bytes), dtype, rows, k, row_stride, k_stride);
  };
  const std::vector<std::pair<Matrix, Major>> cases{
      {view(16, 32, 32, 1), Major::k},
      {view(16, 32, 1, 16), Major::mn},
      {view(13, 31, 40, 1), Major::k},  // Ragged sizes do not matter.
      {view(13, 31, 1, 24), Major::mn},
      {view(1, 31, 31, 1), Major::k},  // Nor does the stride of a single line.
      {view(13, 1, 1, 13), Major::mn},
      {view(16, 32, 36, 1, 0, f32), Major::k},
      {view(16, 32, 36, 1), Major::none},
      {view(16, 32, 32, 1, 8), Major::none},
      {view(16, 32, 64, 2), Major::none},
      {view(16, 32, -32, 1), Major::none},
      {view(16, 32, 0, 1), Major::none},
      {view(16, 32, 8, 1), Major::none},                      // Lines that overlap.
      {view(16, 32, std::int64_t{1} << 39, 1), Major::none},  // Too far for a tensor map.
      {view(16, 32, 32, 1).batched(2, 520), Major::k},
      {view(16, 32, 32, 1).batched(2, 516), Major::none},
      {view(16, 32, 32, 1).batched(2, -512), Major::none}};
  for (const auto& [input, major] : cases) {
    const Matrix d = dense(2, input.rows, input.rows, input.batch);
    const Problem problem = canonical(input, input.transposed(), d).problem;
    EXPECT_EQ(problem.a.major, major) << describe(input);
    EXPECT_EQ(problem.b.major, major) << describe(input);
  }
}

TEST(Canonical, NoOutputThatVectorsCannotCoverPassesForAligned) {
  const auto view = [](std::int64_t rows, std::int64_t cols, std::int64_t row_stride,
                       std::int64_t col_stride, int offset_bytes = 0, DType dtype = f16) {
    return strided(at(2 * apart + offset_bytes), dtype, rows, cols, row_stride, col_stride);
  };
  const Matrix whole = view(16, 32, 32, 1);
  struct Case {
    Matrix d;
    std::optional<Matrix> c;
    bool is_aligned;
  };
  for (const auto& [d, c, is_aligned] :
       std::vector<Case>{{whole, {}, true},
                         {view(16, 31, 1, 16), {}, true},
                         {view(13, 4, 4, 1, 0, f32), {}, true},
                         {view(16, 31, 32, 1), {}, false},
                         {view(16, 32, 36, 1), {}, false},
                         {view(16, 32, 64, 2), {}, false},
                         {view(16, 32, 32, 1, 8), {}, false},
                         {whole.batched(2, 516), {}, false},
                         {whole, whole, true},
                         {view(1, 32, 32, 1), view(1, 32, 32, 1), true},
                         {whole.batched(2, 512), whole, true},
                         {whole, view(1, 32, 32, 1), false},
                         {whole, view(16, 32, 1, 16), false},
                         {whole, view(16, 32, 32, 1, 8), false},
                         {whole, view(16, 32, 32, 1, 0, f32), false}}) {
    const Problem problem = canonical(dense(0, d.rows, 8, d.batch), dense(1, 8, d.cols, d.batch), d,
                                      {.beta = 1, .c = c})
                                .problem;
    EXPECT_EQ(problem.has_aligned_output, is_aligned)
        << describe(d) << ", " << describe(c.value_or(d));
    EXPECT_EQ(problem.reads_c, c.has_value());
  }
}

TEST(Canonical, AnEpilogueThatCostsNothingIsNotSeen) {
  const auto problem_with = [](const Options& options) {
    return canonical(dense(0, 16, 8), dense(1, 8, 32), dense(2, 16, 32), options).problem;
  };
  EXPECT_EQ(problem_with({.c = dense(3, 1, 32), .activation = Activation::relu}), problem_with({}));
  for (const Activation each : {Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    EXPECT_TRUE(problem_with({.activation = each}).has_smooth_activation);
  }
}

TEST(Canonical, TheConstantHintFollowsItsOperandButNotACopyOfIt) {
  const Matrix by_columns = dense(2, 32, 16).transposed();
  const Problem problem =
      canonical(dense(0, 16, 7), dense(1, 7, 32).constant(), by_columns).problem;
  EXPECT_TRUE(problem.a.is_constant);
  EXPECT_FALSE(problem.b.is_constant);

  Config config{};
  config.a_reach = Reach::aligned;
  EXPECT_TRUE(repacked(config, problem).a.is_constant);
  config.a_reach = Reach::along_k;
  EXPECT_FALSE(repacked(config, problem).a.is_constant);
}

TEST(Canonical, AQueryIsTheCallThatItDescribes) {
  const Matrix d = row_major(at(2 * apart), f32, 16, 32);
  const Product call = canonical(dense(0, 16, 8), dense(1, 32, 8).transposed().constant(), d,
                                 {.beta = 2, .c = d, .activation = Activation::silu});
  const Query query{.m = 16,
                    .n = 32,
                    .k = 8,
                    .out_dtype = f32,
                    .reads_c = true,
                    .bias = true,
                    .activation = Activation::silu,
                    .b_is_constant = true};
  EXPECT_EQ(product_of(query).problem, call.problem);
}

}  // namespace
}  // namespace tilewright::test
