// Products with a quantised weight. The suites of each family also reach the kernels that decode.
#include <array>
#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "support/elements.hpp"
#include "support/fixtures.hpp"
#include "support/random_weight.hpp"
#include "support/sweep.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

using enum Quantization;

constexpr Coding gptq{{int4, 128, true, f16}};

class QuantizedTest : public OnEachBackEnd {
 protected:
  /// Calls `test(product)` for every coding under both 16-bit types, each with a seed of its own.
  static void for_each_coding(Product product, const auto& test) {
    for (const Coding& coding : assorted_codings()) {
      for (const DType dtype : {f16, bf16}) {
        product.coding = coding;
        product.dtype = dtype;
        ++product.seed;
        test(product);
      }
    }
  }

  /// The host has one kernel, and is slow.
  [[nodiscard]] static int on_gpu_or_host(int on_gpu, int on_host) {
    return device() == host ? on_host : on_gpu;
  }
};

TILEWRIGHT_SUITE(QuantizedProducts, QuantizedTest, back_ends());

TEST_P(QuantizedProducts, AreRightInEverySchemeOnEveryKindOfKernel) {
  for_each_coding({.n = on_gpu_or_host(150, 21), .k = on_gpu_or_host(1100, 300)},
                  [](Product product) {
                    product.m = std::array{1, 13, 37, 64, 70}[product.seed % 5];
                    product.values = product.seed % 3 == 0 ? reals : small_integers;
                    EXPECT_TRUE(is_right(product));
                  });
}

// A token with a single 1 reads out a column of the weight, which holds every code.
TEST_P(QuantizedProducts, DecodeEveryCodeExactly) {
  const Product sizes{
      .m = on_gpu_or_host(64, 3), .n = 256, .k = 192, .out_dtype = f32, .values = reals};
  for_each_coding(sizes, [](const Product& product) {
    Trial trial(product, device());
    const auto first = static_cast<std::int64_t>(product.seed * 37 % (product.k - product.m + 1));
    fill(trial.a, 0.0F);
    Matrix diagonal = block(trial.a, 0, first, product.m, 1);
    ++diagonal.row_stride;
    fill(diagonal, 1.0F);
    for (const std::string& kernel : trial.contenders()) {
      if (family_has_failed(kernel)) continue;
      trial.force(kernel);
      trial.launch();
      await(trial);
      // An fp8 token's scale is rounded, so only the reference's bound holds for it.
      if (!trial.options.quantize_input) {
        const std::string faults =
            differing_bits(trial.d, block(trial.b, first, 0, product.m, product.n));
        EXPECT_EQ(faults, "") << describe(trial);
        if (!faults.empty()) note_failure_of(kernel);
      }
      EXPECT_TRUE(trial.check());
    }
  });
}

// Shards of Qwen2-72B and DeepSeek-V2-Lite: multiples of neither 128 nor 256.
TEST_P(QuantizedProducts, TakeDepthsThatEndInsideAGroup) {
  for (const Coding& coding :
       {gptq, Coding{{int4, 128, false, bf16, true}}, Coding{{int8, 64}}, Coding{{fp8_block}},
        Coding{{fp8_block}, true}, Coding{{mxfp4}}, Coding{{nvfp4}}}) {
    for (const int k : {7392, 10944}) {
      EXPECT_TRUE(is_right({.m = on_gpu_or_host(k == 7392 ? 9 : 70, 2),
                            .n = on_gpu_or_host(264, 17),
                            .k = k,
                            .dtype = k == 7392 ? f16 : bf16,
                            .coding = coding,
                            .out_dtype = f32}));
    }
  }
}

TEST_P(QuantizedProducts, KeepTheLeastAndTheGreatestScales) {
  for (const Scales scales : {Scales::least, Scales::greatest}) {
    const float size = scales == Scales::least ? 0x1p12F : 0x1p-12F;  // So that f32 holds the sums.
    const Product sizes{.m = 9, .n = 40, .k = 264, .out_dtype = f32, .values = {-size, size}};
    for_each_coding(sizes, [&](Product product) {
      if (product.coding) product.coding->scales = scales;
      EXPECT_TRUE(is_right(product));
    });
  }
}

// The codes times x add up to millions, and the scales bring that back into f16's range.
TEST_P(QuantizedProducts, DoNotOverflowBeforeARowsOrAGlobalScale) {
  for (const Coding& coding :
       {Coding{{nvfp4}}, Coding{{fp8}}, Coding{{fp8}, true}, Coding{{int8, 0}}}) {
    for (const Hints hints : {Hints{}, Hints{.batch_invariant = true}}) {
      EXPECT_TRUE(is_right(
          {.m = 9, .n = 40, .k = 520, .coding = coding, .hints = hints, .values = {-500, 500}}));
    }
  }
}

TEST_P(QuantizedProducts, TakeEveryEpilogueAndOutput) {
  std::mt19937 random(1);
  Deck<Coding> codings({gptq, {{nvfp4}}, {{fp8}}, {{fp8_block}, true}, {{int8, 0}}});
  Deck<Layout> outputs(assorted_outputs());
  for (const Epilogue& epilogue : assorted_epilogues()) {
    for (const int m : {11, 75}) {
      EXPECT_TRUE(is_right({.m = m,
                            .n = on_gpu_or_host(136, 24),
                            .k = on_gpu_or_host(520, 136),
                            .dtype = random() % 2 == 0 ? f16 : bf16,
                            .coding = codings.deal(random),
                            .d = outputs.deal(random),
                            .epilogue = epilogue,
                            .seed = random()}));
    }
  }
}

TEST_P(QuantizedProducts, TakeEveryPrecision) {
  std::uint64_t seed = 0;
  for (const Precision& precision :
       {Precision{f32}, {f32, {.tf32 = true}}, {f16, {.accumulate = f16}}}) {
    for (const Coding& coding : {gptq, Coding{{int8, 32, false, f32, true}}, Coding{{fp8}},
                                 Coding{{fp8_block}, true}, Coding{{mxfp4}}, Coding{{nvfp4}}}) {
      for (const Values values : {small_integers, reals}) {
        EXPECT_TRUE(is_right({.m = ++seed % 4 < 2 ? 5 : 70,
                              .n = 40,
                              .k = 200,
                              .dtype = precision.dtype,
                              .coding = coding,
                              .hints = precision.hints,
                              .values = values,
                              .seed = seed}));
      }
    }
  }
}

TEST_P(QuantizedProducts, TakeEmptyAndTinySizesAndBatches) {
  for (const Coding& coding :
       {gptq, Coding{{int8, 32, false, f32, true}}, Coding{{fp8}, true}, Coding{{nvfp4}}}) {
    for (Product product :
         {Product{.m = 0, .n = 8, .k = 8}, Product{.m = 3, .n = 0, .k = 8},
          Product{.m = 3, .n = 8, .k = 0}, Product{.m = 1, .n = 1, .k = 1},
          Product{.m = 70, .n = 1, .k = 33}, Product{.m = 3, .n = 17, .k = 65, .batch = 0},
          Product{.m = 3, .n = 17, .k = 130, .batch = 3},
          Product{.m = 5, .n = 17, .k = 130, .batch = 2, .a = {.gap = 3, .offset = 1}},
          Product{.m = 5, .n = 17, .k = 130, .batch = 2, .a = {.row_step = -1, .shared = true}}}) {
      product.coding = coding;
      product.epilogue.bias = by_rows;
      EXPECT_TRUE(is_right(product));
    }
  }
}

TEST_P(QuantizedProducts, QuantiseTokensOfZerosAndOfTinyValues) {
  for (const Quantization format : {fp8, fp8_block}) {
    Trial trial({.m = 5,
                 .n = 40,
                 .k = 300,
                 .dtype = bf16,
                 .coding = Coding{{format}, true},
                 .values = reals},
                device());
    fill(block(trial.a, 0, 0, 1, 300), 0.0F);
    fill(block(trial.a, 1, 0, 1, 300), {-1e-6F, 1e-6F}, 1);
    fill(block(trial.a, 2, 128, 1, 128), {-1e20F, 1e20F}, 2);
    EXPECT_TRUE(trial.run_contenders());
  }
}

// The control: the reference does tell a weight's parts, and a rounded input, from others.
TEST_P(QuantizedProducts, AreWrongWithAnotherWeightOrAnUnroundedInput) {
  const Product product{.m = 5,
                        .n = 40,
                        .k = 300,
                        .coding = Coding{{fp8_block}, true},
                        .out_dtype = f32,
                        .values = reals};
  Product reseeded = product;
  ++reseeded.seed;
  Trial trial(product, device());
  const Trial other(reseeded, device());
  trial.options.hints.batch_invariant = true;  // Sums in fp8 have a wider bound.
  for (const bool swaps_weight : {false, true}) {
    Call call = trial.arguments();
    if (swaps_weight) call.packed = other.packed;
    call.options.quantize_input = swaps_weight;
    call.launch();
    EXPECT_FALSE(trial.check());
  }
}

BACK_END_SUITE(BadQuantizedInput);

TEST_P(BadQuantizedInput, IsRefusedByNameBeforeAnythingIsWritten) {
  const Trial trial({.m = 8, .n = 24, .k = 256, .coding = gptq}, device());
  using Spoil = std::function<void(Call&, quantized::Shape&)>;
  const auto expect_refusal = [&](std::string_view cause, const Spoil& spoil) {
    Call call = trial.arguments();
    spoil(call, call.stored_shape.emplace(trial.quantized_weight().shape));
    EXPECT_TRUE(throws(cause, [&] { call.launch(); })) << cause;
    EXPECT_EQ(trial.output().written(), "") << cause;
  };
  expect_refusal("x has K = 256, but weight has K = 255", [](Call&, auto& shape) { --shape.cols; });
  expect_refusal("the product is 8x23", [](Call&, auto& shape) { --shape.rows; });
  expect_refusal("cannot be negative", [](Call&, auto& shape) { shape.rows = -1; });
  expect_refusal("a stack of 2", [](Call&, auto& shape) { shape.experts = 2; });
  expect_refusal("filler", [](Call&, auto& shape) { shape.filler_cols = 32; });
  expect_refusal("multiple of 32", [](Call&, auto& shape) { shape.scheme.group_size = 48; });
  expect_refusal("scales are e4m3", [](Call&, auto& shape) { shape.scheme.scale_dtype = e4m3; });
  expect_refusal("fixes its own groups", [](Call&, auto& shape) { shape.scheme.format = mxfp4; });
  expect_refusal("unknown quantisation",
                 [](Call&, auto& shape) { shape.scheme.format = Quantization{99}; });
  expect_refusal("x is e4m3", [](Call& call, auto&) { call.a.dtype = e4m3; });
  expect_refusal("is bf16, but with f16 inputs", [](Call& call, auto&) { call.d.dtype = bf16; });
  expect_refusal("weight is int4", [](Call& call, auto&) { call.options.quantize_input = true; });
  expect_refusal("pointer is null", [](Call& call, auto&) { call.packed.data = nullptr; });
  expect_refusal("aligned",
                 [](Call& call, auto&) { call.packed = block(call.packed, 0, 8, 1, 8); });
  expect_refusal("overlaps weight", [](Call& call, auto&) { call.d.data = call.packed.data; });
  expect_refusal("devices do not match",
                 [](Call& call, auto&) { call.b.device = device() == host ? any_gpu : host; });
}

TEST_P(BadQuantizedInput, OnlyAQuantisedWeightLetsTheInputBeQuantised) {
  for (const Sparsity sparsity : {Sparsity::dense, Sparsity::packed}) {
    Trial trial({.m = 8, .n = 24, .k = 256, .sparsity = sparsity}, device());
    trial.options.quantize_input = true;
    EXPECT_TRUE(throws("quantize_input needs", [&] { trial.launch(); }));
    EXPECT_EQ(trial.output().written(), "");
  }
}

TEST_P(BadQuantizedInput, AKernelThatIsNoCandidateSaysWhy) {
  for (const Coding& coding : {gptq, Coding{{fp8}}}) {
    Trial trial({.m = 8, .n = 24, .k = 256, .coding = coding}, device());
    for (const auto& [kernel, reason] : trial.plan().ruled_out) {
      trial.options.kernel = kernel;
      ASSERT_TRUE(throws(reason, [&] { trial.launch(); })) << kernel;
    }
    EXPECT_EQ(trial.output().written(), "");
  }
}

// The name puts these among the tests that run under compute-sanitizer: see sanitize_test.cpp.
using SanitizeQuantized = OnGpu;

// Those that gather x, that quantise it, and that expand the weight.
TEST_F(SanitizeQuantized, NoPassRacesOrTouchesWhatItShouldNot) {
  for (const Coding& coding : {Coding{{int4, 32, true, f32, true}}, Coding{{fp8}, true},
                               Coding{{fp8_block}, true}, Coding{{nvfp4}}}) {
    for (const DType dtype : {bf16, f32}) {
      const Product product{.m = 7,
                            .n = 35,
                            .k = 139,
                            .dtype = dtype,
                            .coding = coding,
                            .a = {.packed = true, .offset = 1},
                            .tight = true};
      EXPECT_TRUE(Trial(product.packed_on_host(), any_gpu).run_contenders());
    }
  }
}

}  // namespace
}  // namespace tilewright::test
