// Each call gets the precision that it asks for, and no other: f32 or f16 accumulators, tf32 and
// fp8.
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>

#include "support/elements.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

DENSE_AND_SPARSE_SUITE(Precisions);
BACK_END_SUITE(DensePrecisions);

/// The product with this many terms in each sum that `terms_of` lets a test set.
Product with_terms(Product product, std::int64_t terms) {
  product.k = product.is_sparse() ? 2 * terms : terms;
  return product;
}

/// All the rows of a dense B. Of a 2:4 weight, every other, and the rest become zero.
Matrix terms_of(const Trial& trial) {
  Matrix terms = trial.b;
  if (!trial.is_sparse) return terms;
  fill(trial.b, 0);
  terms.rows /= 2;
  terms.row_stride *= 2;
  return terms;
}

TEST_P(Precisions, PartialSumsBeyondF16DoNotSpoilASmallTotal) {
  Trial trial(with_terms(as_tested({.m = 5, .n = 40}), 4096), device());
  const Matrix b = terms_of(trial);
  fill(trial.a, 16);
  fill(block(b, 0, 0, 2048, 40), 64);
  fill(block(b, 2048, 0, 2048, 40), -64);
  fill(block(b, 4095, 0, 1, 40), -32);
  trial.pack_b();
  trial.launch();
  EXPECT_EQ(value_at(trial.d, 4, 39), 512);
  EXPECT_TRUE(trial.run_contenders());
}

// These sums need up to 20 bits, and must be exact.
TEST_P(Precisions, NoPathKeepsAPartialSumInSixteenBits) {
  for (Product product : typical_products()) {
    for (const int batch : {1, 2}) {
      product.batch = batch;
      product.out_dtype = f32;
      product.values = {.low = 0, .high = product.dtype == e4m3 ? 5.0F : 63.0F, .integers = true};
      EXPECT_TRUE(is_right(product));
    }
  }
}

TEST_P(DensePrecisions, F32InputsAreNotRoundedToTf32Unasked) {
  Trial trial({.m = 130, .n = 130, .k = 64, .dtype = f32}, device());
  fill(trial.a, {.low = 8192, .high = 16383, .integers = true}, 1);
  trial.options.hints.tf32 = true;
  EXPECT_TRUE(trial.run_contenders());
  trial.options.hints.tf32 = false;
  EXPECT_TRUE(trial.run_contenders());
}

/// The same product with each type of sum. Its terms are integers whose total is near 13,000, so
/// an f32 sum is exact, while an f16 sum moves in steps of 8 by the end.
testing::AssertionResult shows_its_type_of_sum(Product product, Device device,
                                               const std::string& kernel) {
  product.out_dtype = f32;
  product.values = {.low = 0, .high = product.is_sparse() ? 10.0F : 7.0F, .integers = true};
  Trial wide(product, device);
  product.hints.accumulate = f16;
  Trial narrow(product, device);
  for (Trial* trial : {&wide, &narrow}) {
    trial->force(kernel);
    trial->launch();
    await(*trial);
  }

  const Operand rounded(device, f16, {product.batch, product.m, product.n});
  const Operand widened(device, f32, {product.batch, product.m, product.n});
  const auto rounded_to_f16 = [&](const Matrix& values) {
    copy_elements(rounded.view(), values);
    copy_elements(widened.view(), rounded.view());
    return widened.view();
  };
  const auto failure = [&] { return testing::AssertionFailure() << describe(narrow); };
  if (const std::string wider = differing_bits(narrow.d, rounded_to_f16(narrow.d));
      !wider.empty()) {
    return failure() << "These sums are wider than f16: " << wider;
  }
  const Matrix rounded_once = rounded_to_f16(wide.d);
  for (int i = 0; i < product.batch; ++i) {
    if (differing_bits(member(narrow.d, i), member(rounded_once, i)).empty()) {
      return failure() << "Matrix " << i << " has only the error of an f32 sum rounded once.";
    }
  }
  if (narrow.plan().accumulate != f16) return failure() << "The plan does not report f16.";
  const testing::AssertionResult is_exact = wide.check();
  return is_exact ? narrow.check() : is_exact;
}

TEST_P(Precisions, NoPathIgnoresOrAssumesF16Accumulation) {
  const Product skinny{.m = 13, .n = 150, .k = 1100};
  const Product unaligned{.m = 66, .n = 67, .k = 1101, .a = {.packed = true}, .b = by_rows};
  for (Product product : {skinny, mirrored(skinny), unaligned, {.m = 130, .n = 66, .k = 1100}}) {
    for (const int batch : {1, 2}) {
      product = as_tested(product);
      product.batch = batch;
      for (const std::string& kernel : Trial(product, device()).contenders()) {
        if (family_has_failed(kernel)) continue;
        const testing::AssertionResult result = shows_its_type_of_sum(product, device(), kernel);
        EXPECT_TRUE(result);
        if (!result) note_failure_of(kernel);
      }
    }
  }
}

// One at a time, each 1 would be lost against 2,048. The tensor cores add sixteen before they
// round.
TEST_P(Precisions, AnF16SumIsNotRoundedAfterEveryProduct) {
  Trial trial(with_terms(as_tested({.m = 3, .n = 5, .hints = {.accumulate = f16}}), 4096),
              device());
  fill(trial.a, 1);
  fill(terms_of(trial), 1);
  trial.pack_b();
  trial.launch();
  EXPECT_EQ(value_at(trial.d, 2, 4), 4096);
}

TEST_P(Precisions, AnF16SumThatOverflowsIsNotHiddenByAlphaOrAWideOutput) {
  for (const int k : {64, 1024}) {
    Trial trial(as_tested({.m = 5,
                           .n = 40,
                           .k = k,
                           .hints = {.accumulate = f16},
                           .out_dtype = f32,
                           .epilogue = {.alpha = 0x1p-10F}}),
                device());
    fill(trial.a, 16);
    const float factor = 16384.0F / static_cast<float>(k);
    trial.refill_b({.low = factor, .high = factor});
    for (const std::string& kernel : trial.contenders()) {
      blank(trial.d);
      trial.force(kernel);
      trial.launch();
      EXPECT_EQ(value_at(trial.d, 4, 39), INFINITY) << kernel;
    }
  }
}

TEST_P(Precisions, TheTf32HintDoesNotTouchOtherTypes) {
  for (const DType dtype : {f16, bf16, e4m3}) {
    Trial trial(as_tested({.m = 70, .n = 70, .k = 70, .dtype = dtype}), device());
    const std::string choice = trial.plan().kernel;
    trial.options.hints.tf32 = true;
    EXPECT_EQ(trial.plan().kernel, choice);
    EXPECT_TRUE(trial.run());
  }
}

// Every share of K passes 2^14, where the tensor cores' own fp8 sums would start to drop units.
// Under half of a 2:4 weight counts towards that.
TEST_P(Precisions, LongFp8SumsAreNotLeftInTheTensorCores) {
  for (const int m : {9, 65}) {
    EXPECT_TRUE(is_right({.m = m,
                          .n = is_sparse() ? 20 : 65,
                          .k = is_sparse() ? 40960 : 16384,
                          .dtype = e4m3,
                          .out_dtype = f32,
                          .values = {.low = 3, .high = 5, .integers = true}}));
  }
}

// The values come from the format's definition, since the reference decodes as the library does.
TEST_P(Precisions, NoFp8CodeIsMisread) {
  Trial trial(as_tested({.m = 1, .n = 256, .k = 1, .dtype = e4m3, .out_dtype = f32, .b = by_rows}),
              device());
  std::array<std::uint8_t, 256> codes{};
  std::iota(codes.begin(), codes.end(), std::uint8_t{0});
  copy_bytes(device(), const_cast<void*>(trial.b.data), codes.data(), codes.size());
  trial.pack_b();
  fill(trial.a, 1);
  trial.launch();
  for (const int code : codes) {
    const int exponent = code / 8 % 16;
    const int fraction = code % 8;
    const double magnitude =
        exponent == 0 ? std::ldexp(fraction, -9) : std::ldexp(8 + fraction, exponent - 10);
    const float found = value_at(trial.d, 0, code);
    if (code % 128 == 127) {
      EXPECT_TRUE(std::isnan(found)) << code;
    } else {
      EXPECT_EQ(found, code < 128 ? magnitude : -magnitude) << code;
    }
  }
  EXPECT_TRUE(trial.run_contenders());
}

}  // namespace
}  // namespace tilewright::test
