// Quantised rows have the layouts that other programs expect, and hold their values closely.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "support/fixtures.hpp"
#include "support/interference.hpp"
#include "support/quantising.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

TEST(EmbeddingRowBytes, DoNotLeaveOutTheScaleTheBiasOrThePadding) {
  for (const auto& [dim, sizes] : {std::pair(1, std::array{4, 2, 2, 16, 16, 9, 5}),
                                   {12, {48, 24, 24, 16, 16, 20, 10}},
                                   {13, {52, 26, 26, 32, 16, 21, 11}},
                                   {25, {100, 50, 50, 32, 32, 33, 17}},
                                   {128, {512, 256, 256, 144, 80, 136, 68}}}) {
    for (std::size_t i = 0; i < all_formats.size(); ++i) {
      EXPECT_EQ(embedding::row_bytes(all_formats[i], dim), sizes[i])
          << format_name(all_formats[i]) << ", D " << dim;
    }
  }
}

BACK_END_SUITE(EmbeddingQuantize);

// The scale is 0.5 and the bias -2, and the codes are 1, 0, the greatest, 7 and 10.
TEST_P(EmbeddingQuantize, NoByteOfAFormatMoves) {
  using Bytes = std::vector<std::uint8_t>;
  for (const auto& [format, sample] :
       {std::pair(Format::fbgemm_int8,
                  Bytes{0, 0x38, 0, 0xc0, 1, 0, 255, 7, 10, 0, 0, 0, 0, 0, 0, 0}),
        {Format::fbgemm_int4, {0, 0x38, 0, 0xc0, 0x01, 0x7f, 0x0a, 0, 0, 0, 0, 0, 0, 0, 0, 0}},
        {Format::torch_int8, {1, 0, 255, 7, 10, 0, 0, 0, 0x3f, 0, 0, 0, 0xc0}},
        {Format::torch_int4, {0x01, 0x7f, 0x0a, 0, 0x38, 0, 0xc0}}}) {
    SCOPED_TRACE(format_name(format));
    const bool is_int8 = format == Format::fbgemm_int8 || format == Format::torch_int8;
    const std::array<float, 5> row{-1.5F, -2, is_int8 ? 125.5F : 5.5F, 1.5F, 3};
    const Quantising call({format, 5, 1}, device(), {.dtype = f32});
    copy_elements(call.values.shadow(), row_major(row.data(), f32, 1, 5).on(host));
    call.values.upload();
    call.launch();
    const Operand written = call.bytes.download();
    const auto* first = static_cast<const std::uint8_t*>(written.view().data);
    EXPECT_EQ(Bytes(first, first + written.view().cols), sample);

    EmbeddingTrial trial({.tables = {{format, 5, 1}}, .batch = 1, .lengths = {1}}, device());
    std::memcpy(bytes_of(trial.table(0).shadow()).data(), sample.data(), sample.size());
    trial.table(0).upload();
    trial.launch_lookup();
    for (int col = 0; col < 5; ++col) EXPECT_EQ(value_at(trial.output().view(), 0, col), row[col]);
    EXPECT_TRUE(trial.check_lookup());
  }
}

TEST_P(EmbeddingQuantize, NoValueIsOffByMoreThanHalfAStep) {
  int turn = 0;
  for (const Format format : quantised_formats) {
    for (const int dim : edge_dims) {
      const Values values =
          std::array{reals, normals, Values{.low = 100, .high = 130},
                     Values{.low = -0.01F, .high = -0.001F}, small_integers}[turn % 5];
      const DType dtype = std::array{f32, f16, bf16}[turn++ % 3];
      ASSERT_TRUE(Quantising({format, dim, 7}, device(), {.dtype = dtype, .values = values}).run());
    }
  }
}

TEST_P(EmbeddingQuantize, NoRowIsLostInAPartialBlock) {
  for (const int rows : {0, 1, 2, 3, 65, 4099}) {
    EXPECT_TRUE(Quantising({Format::torch_int4, 6, rows}, device()).run());
  }
}

TEST_P(EmbeddingQuantize, ARowOfOneValueDoesNotDivideByZero) {
  for (const Format format : quantised_formats) {
    for (const float value : {0.0F, 3.0F, -0.1F}) {
      EXPECT_TRUE(
          Quantising({format, 9, 2}, device(), {.dtype = f32, .values = {value, value}}).run());
    }
  }
}

TEST_P(EmbeddingQuantize, NoStrideOrMisalignmentIsIgnored) {
  for (const Format format : quantised_formats) {
    for (const Layout& table : {misaligned, Layout{.pad = 16}, Layout{.packed = true, .pad = 1}}) {
      for (const Layout& values :
           {misaligned, by_columns, Layout{.pad = 1, .row_step = -1, .col_step = 2}}) {
        ASSERT_TRUE(Quantising({format, 40, 5, table}, device(), {.layout = values}).run());
      }
    }
  }
}

TEST_P(EmbeddingQuantize, ARowThatItsFormatCannotHoldIsNamedAndNothingIsWritten) {
  for (const Format format : quantised_formats) {
    const float big = format == Format::torch_int8 ? 3e38F : 1e5F;
    for (const auto& [one, other] :
         {std::pair(NAN, 0.0F), {INFINITY, 0}, {-INFINITY, 0}, {-big, big}, {-3e38F, 3e38F}}) {
      const Quantising call({format, 70, 300}, device(), {.dtype = f32});
      for (const int row : {77, 78, 299}) {
        fill(block(call.values.shadow(), row, 65, 1, 1), one);
        fill(block(call.values.shadow(), row, 2, 1, 1), other);
      }
      call.values.upload();
      const std::string cause =
          std::isfinite(one) ? "its least value or its range" : "it has a NaN";
      EXPECT_TRUE(throws("row 77 cannot be quantised: " + cause, [&] { call.launch(); }));
      EXPECT_EQ(call.bytes.changes(), "");
    }
    EXPECT_TRUE(
        Quantising({format, 9, 4}, device(), {.dtype = f32, .values = {-6e4F, 6e4F}}).run());
  }
}

using EmbeddingQuantizeOnGpu = OnGpu;

TEST_F(EmbeddingQuantizeOnGpu, NoByteDiffersFromTheHosts) {
  for (const Format format : quantised_formats) {
    const Quantising on_host({format, 133, 300}, host, {.dtype = f32});
    const Quantising on_gpu({format, 133, 300}, any_gpu, {.dtype = f32});
    on_host.launch();
    on_gpu.launch();
    EXPECT_EQ(differing_bits(on_gpu.bytes.download().view(), on_host.bytes.view()), "")
        << format_name(format);
  }
}

TEST_F(EmbeddingQuantizeOnGpu, NoValueIsReadBeforeThePreviousKernelHasWrittenIt) {
  const Quantising call({Format::fbgemm_int8, 40, 50}, any_gpu);
  const Quantising twin({Format::fbgemm_int8, 40, 50}, any_gpu);
  ASSERT_TRUE(call.run());  // Also loads the kernel, which would outlast the sleep.
  const auto enqueue = [&] {
    hold_stream();
    copy_late(call.values.view(), twin.values.view());
    call.launch();
  };
  const Graph graph(enqueue);
  for (const bool as_graph : {false, true}) {
    blank(call.values.view());
    as_graph ? graph.replay() : enqueue();
    EXPECT_TRUE(call.check()) << (as_graph ? "In a graph" : "In a stream");
  }
}

}  // namespace
}  // namespace tilewright::test
