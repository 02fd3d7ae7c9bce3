// The numbers: each term of the formula, rounding, precision, and values that are not finite.
#include <array>
#include <cmath>
#include <optional>
#include <random>
#include <tuple>

#include "core/dtype.hpp"
#include "support/elements.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

// Worked out by hand, so that the library and the reference cannot share a misreading.
TEST(Formula, NoTermIsMisplaced) {
  const std::array<float, 6> a{1, 2, 3, 4, 5, 6};
  const std::array<float, 6> b{7, 8, 9, 10, 11, 12};
  const std::array<float, 4> c{1, 2, 3, 4};
  const std::array<float, 2> bias{-1000, 100};
  std::array<float, 4> d{};
  const Matrix left = row_major(a.data(), f32, 2, 3).on(host);
  const Matrix out = row_major(d.data(), f32, 2, 2).on(host);

  matmul(left, row_major(b.data(), f32, 3, 2).on(host), out);
  EXPECT_EQ(d, (std::array<float, 4>{58, 64, 139, 154}));

  linear(left, row_major(b.data(), f32, 2, 3).on(host), out,
         {.alpha = 2,
          .beta = 10,
          .c = col_major(c.data(), f32, 2, 2).on(host),
          .bias = vector_of(bias.data(), f32, 2).on(host),
          .activation = Activation::relu});
  EXPECT_EQ(d, (std::array<float, 4>{0, 266, 0, 474}));

  const std::array<float, 2> scale_a{1, 10};
  const std::array<float, 2> scale_b{2, -3};
  matmul(left, row_major(b.data(), f32, 3, 2).on(host), out,
         {.bias = vector_of(bias.data(), f32, 2).on(host),
          .scale_a = vector_of(scale_a.data(), f32, 2).on(host),
          .scale_b = vector_of(scale_b.data(), f32, 2).on(host)});
  EXPECT_EQ(d, (std::array<float, 4>{-884, -92, 1780, -4520}));
}

DENSE_AND_SPARSE_SUITE(Arithmetic);
BACK_END_SUITE(DenseArithmetic);

TEST_P(Arithmetic, NoMixOfSizeTypeLayoutAndEpilogueGoesWrong) {
  std::mt19937 random(1);
  Deck<int> sizes({1, 2, 3, 7, 8, 9, 16, 17, 31, 33, 63, 64, 65, 129});
  Deck<Precision> precisions(precisions_for(is_sparse()));
  Deck<Layout> inputs({by_rows, by_columns, by_rows, by_columns, {.packed = true}, {.offset = 1}});
  Deck<Layout> outputs(assorted_outputs());
  Deck<Epilogue> epilogues(assorted_epilogues());
  Deck<Values> values({small_integers, reals});
  for (int i = 0; i < (is_sparse() ? 200 : 400); ++i) {
    const auto [dtype, hints] = precisions.deal(random);
    const DType narrow = dtype == e4m3 && i % 2 == 0 ? f16 : default_output_of(dtype);
    EXPECT_TRUE(is_right({.m = sizes.deal(random),
                          .n = sizes.deal(random),
                          .k = sizes.deal(random) * (i % 7 == 0 ? 9 : 1),
                          .batch = i % 5 == 0 ? 3 : 1,
                          .dtype = dtype,
                          .hints = hints,
                          .out_dtype = i % 3 == 0 ? f32 : narrow,
                          .a = inputs.deal(random),
                          .b = inputs.deal(random),
                          .d = outputs.deal(random),
                          .epilogue = epilogues.deal(random),
                          .values = values.deal(random),
                          .seed = random()}));
  }
}

TEST_P(Arithmetic, NoEpilogueIsLostOrAppliedOncePerSplit) {
  for (Product product : typical_products()) {
    for (const Epilogue& epilogue : assorted_epilogues()) {
      product.epilogue = epilogue;
      product.out_dtype = product.out_dtype ? std::nullopt : std::optional(f32);
      EXPECT_TRUE(is_right(product));
    }
  }
}

TEST_P(DenseArithmetic, LinearDoesNotForgetToTransposeTheWeight) {
  const Trial trial({.m = 16, .n = 200, .k = 200, .epilogue = {.bias = by_rows}}, device());
  linear(trial.a, trial.b.transposed().constant(), trial.d, trial.options);
  EXPECT_TRUE(trial.check());
}

TEST_P(Arithmetic, ActivationsAreNotMistakenForEachOther) {
  for (const auto& [activation, at_one, at_minus_two] :
       {std::tuple(Activation::relu, 1.0, 0.0),
        std::tuple(Activation::gelu, 0.841344746, -0.045500264),
        std::tuple(Activation::gelu_tanh, 0.841191991, -0.045402306),
        std::tuple(Activation::silu, 0.731058579, -0.238405844)}) {
    Trial trial(as_tested({.n = 2, .out_dtype = f32, .epilogue = {.activation = activation}}),
                device());
    fill(trial.a, 1);
    fill(trial.b, 1);
    fill(block(trial.b, 0, 1, 1, 1), -2);
    trial.pack_b();
    trial.launch();
    EXPECT_NEAR(value_at(trial.d, 0, 0), at_one, 1e-6);
    EXPECT_NEAR(value_at(trial.d, 0, 1), at_minus_two, 1e-6);
    EXPECT_TRUE(trial.check());
  }
}

TEST_P(Arithmetic, NoKindOfKernelLeavesOutAnActivation) {
  for (Product product : typical_products()) {
    for (const Activation activation :
         {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
      // The sums are exact, and are scaled to where the activations differ the most.
      product.epilogue = {.alpha = 0x1p-6F, .bias = by_rows, .activation = activation};
      for (const DType output : {default_output_of(product.dtype), f32}) {
        product.out_dtype = output;
        EXPECT_TRUE(is_right(product));
      }
    }
  }
}

TEST_P(Arithmetic, ActivationsDoNotOverflowFarFromZero) {
  for (const Activation activation : {Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    for (const float alpha : {1.0F, 0x1p60F}) {
      EXPECT_TRUE(is_right({.m = 9,
                            .n = 40,
                            .k = 300,
                            .out_dtype = f32,
                            .epilogue = {.alpha = alpha, .activation = activation}}));
    }
  }
}

// 2049 is no f16. Rounding it before adding the bias would give 2048 twice over.
TEST_P(DenseArithmetic, TheProductIsNotRoundedBeforeTheBiasIsAdded) {
  Trial trial({.m = 3, .n = 20, .k = 2049, .epilogue = {.bias = by_rows}}, device());
  for (const Matrix& input : {trial.a, trial.b, trial.bias()}) fill(input, 1);
  trial.launch();
  EXPECT_EQ(value_at(trial.d, 2, 19), 2050);
  EXPECT_TRUE(trial.run_contenders());
}

TEST_P(Arithmetic, SubnormalF16InputsAreNotFlushed) {
  Trial trial(as_tested({.m = 5, .n = 40, .k = 300, .out_dtype = f32}), device());
  fill(trial.a, {.low = 0x1p-22F, .high = 0x1p-15F}, 1);
  EXPECT_TRUE(trial.run_contenders());
}

TEST_P(Arithmetic, AResultBeyondF16DoesNotSaturate) {
  Trial trial(as_tested({.m = 5, .n = 40, .k = 300}), device());
  fill(trial.a, 64);
  trial.refill_b({.low = -16, .high = -16});
  trial.launch();
  EXPECT_EQ(value_at(trial.d, 0, 0), -INFINITY);
  EXPECT_TRUE(trial.run_contenders());
}

// All around the operands is NaN in every test. Here it is inside them, and at their ragged edges,
// where a kernel that clamps its reads would count it twice or multiply it by padding.
TEST_P(Arithmetic, NanAndInfinityNeitherSpreadNorVanish) {
  for (Product product : typical_products()) {
    for (const Activation activation : {Activation::none, Activation::relu}) {
      product.epilogue.activation = activation;
      Trial trial(product, device());
      // Whether an input meets the zeros of a 2:4 weight is up to the kernel. So NaN takes a whole
      // group, and the weight keeps all of its last column.
      fill(block(trial.a, 2, 16, 1, is_sparse() ? 4 : 1), NAN);
      if (is_sparse()) {
        fill(block(trial.b, product.k - 4, 0, 3, product.n), 0);
        fill(block(trial.b, product.k - 1, 0, 1, product.n),
             {.low = 1, .high = 3, .integers = true}, 1);
      }
      fill(block(trial.a, product.m - 1, product.k - 1, 1, 1), INFINITY);
      fill(block(trial.b, product.k - 1, product.n - 1, 1, 1), -INFINITY);
      trial.pack_b();
      trial.launch();
      EXPECT_TRUE(std::isnan(value_at(trial.d, 2, 0)));
      EXPECT_TRUE(std::isfinite(value_at(trial.d, 3, 0)));
      EXPECT_TRUE(trial.run_contenders());
    }
  }
}

// A is the identity, so a wrong element of D names the value, or the nibble, that was misread.
TEST_P(Arithmetic, NoValueOfBStraysFromItsPlace) {
  for (const DType dtype : {f16, e4m3}) {
    Trial trial(as_tested({.m = 259, .n = 35, .k = 259, .dtype = dtype}), device());
    trial.refill_b({.low = 1, .high = 15, .integers = true});
    fill(trial.a, 0);
    Matrix diagonal = block(trial.a, 0, 0, trial.a.rows, 1);
    diagonal.row_stride += 1;
    fill(diagonal, 1);
    EXPECT_TRUE(trial.run_contenders());
  }
}

TEST_P(Arithmetic, CIsNotReadWhenBetaIsZero) {
  for (Product product : typical_products()) {
    product.epilogue.c = by_rows;
    Trial trial(product, device());
    blank(trial.c());
    EXPECT_TRUE(trial.run_contenders());
    trial.options.c = trial.d;
    EXPECT_TRUE(trial.run_contenders());
  }
}

}  // namespace
}  // namespace tilewright::test
