// Quantising, packing, loading and unpacking. Both back ends must write the bytes that the manual
// specifies, and so the same ones.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <list>
#include <numeric>
#include <random>

#include "core/element.hpp"
#include "core/encoding.hpp"
#include "core/message.hpp"
#include "pack_support.hpp"
#include "quantized_book.hpp"
#include "support/fixtures.hpp"
#include "tilewright/quantized.hpp"

namespace tilewright::test::packing {
namespace {

using enum Quantization;
using quantized::Codes;
using quantized::Scheme;
using quantized::Shape;
using quantized::Weight;
using Floats = std::vector<float>;
using Numbers = std::vector<std::uint8_t>;

constexpr float largest_f32 = std::numeric_limits<float>::max();

std::uint32_t bits_for(DType dtype, float value) {
  std::array<std::byte, 4> bytes{};
  store_element(bytes.data(), dtype, 0, value);
  return std::bit_cast<std::uint32_t>(bytes);
}

/// The experts lie one under another.
Bits dense_of(const Shape& shape, DType dtype, const auto& value_at) {
  Bits bits(dtype, shape.experts.value_or(1) * shape.rows, shape.cols);
  for (std::int64_t i = 0; i < std::ssize(bits.values); ++i) {
    bits.values[i] = bits_for(dtype, value_at(i / shape.cols, i % shape.cols));
  }
  return bits;
}

Bits dense_of(const Parts& parts, DType dtype) {
  return dense_of(parts.shape, dtype, [&](auto row, auto col) { return parts.value(row, col); });
}

/// Normal, with a size of its own for each row.
Bits random_dense(const Shape& shape) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  std::normal_distribution<float> normal;
  return dense_of(shape, shape.dtype, [&](std::int64_t row, std::int64_t) {
    return std::ldexp(normal(random), static_cast<int>(row % 5) - 4);
  });
}

Matrix stack_of(Matrix view, const Shape& shape) {
  view.rows = shape.rows;
  return view.batched(shape.experts.value_or(1), shape.rows * view.row_stride);
}

std::vector<Scheme> roundable_schemes() {
  std::vector<Scheme> schemes = all_schemes();
  std::erase_if(schemes, [](const Scheme& scheme) { return scheme.is_reordered; });
  return schemes;
}

/// One element, ragged edges, whole bricks, two fp8 blocks each way, a stack, and nothing.
std::vector<Shape> shapes_for(const Scheme& scheme) {
  return {{scheme, f16, 1, 1},     {scheme, bf16, 21, 133},   {scheme, f16, 32, 256},
          {scheme, f32, 131, 144}, {scheme, bf16, 5, 200, 3}, {scheme, f16, 0, 70},
          {scheme, f16, 3, 0},     {scheme, f16, 3, 70, 0}};
}

std::string label_of(const Shape& shape) {
  return concat(packing::label_of(shape.scheme), " ", shape.experts.value_or(1), "x", shape.rows,
                "x", shape.cols, " of ", name_of(shape.dtype));
}

class QuantizedTest : public OnEachBackEnd {
 protected:
  /// Memory that lasts until the test ends.
  std::span<std::byte> place(const Bytes& bytes) {
    return buffers_.emplace_back(device(), bytes).bytes();
  }
  std::span<std::byte> storage_for(const Shape& shape) {
    return place(Bytes(quantized::packed_bytes(shape), unwritten));
  }

  template <class T>
  const T* place_array(const std::vector<T>& values) {
    const auto bytes = std::as_bytes(std::span(values));
    return values.empty() ? nullptr
                          : reinterpret_cast<T*>(place({bytes.begin(), bytes.end()}).data());
  }

  Codes place(const Parts& parts) {
    return {parts.shape,
            place_array(parts.codes),
            place_array(parts.scales),
            place_array(parts.zero_points),
            place_array(parts.global_scales),
            place_array(parts.groups),
            parts.group_count,
            device()};
  }

  template <class T>
  static void fetch(std::vector<T>& values, const void* from) {
    if (!values.empty()) copy_bytes(device(), values.data(), from, values.size() * sizeof(T));
  }

  static Bytes bytes_of(const Weight& weight) {
    Bytes bytes(quantized::packed_bytes(weight.shape));
    fetch(bytes, weight.data);
    return bytes;
  }

  Weight pack(const Parts& parts) {
    const Codes codes = place(parts);
    return quantized::pack(codes, storage_for(quantized::shape_of(codes, stream)), stream);
  }

  Weight quantize(const Shape& shape, const Bits& dense) {
    const Placed placed(device(), dense);
    return quantized::quantize(stack_of(placed.view, shape), shape, storage_for(shape), stream);
  }

  /// Of one row, in f32.
  Parts quantize(const Scheme& scheme, const Floats& values) {
    const Shape shape{scheme, f32, 1, std::ssize(values)};
    return parts_of(
        quantize(shape, dense_of(shape, f32, [&](auto, auto col) { return values[col]; })));
  }

  Weight load(const Bytes& bytes) { return quantized::load(place(bytes), device(), stream); }

  Weight load_resealed(Book book) {
    book.reseal();
    return load(book.bytes);
  }

  Parts parts_of(const Weight& weight) {
    Parts parts(weight.shape, quantized::group_count(weight, stream));
    parts.shape.filler_cols = 0;
    std::ranges::fill(parts.scales, 0x5a);
    const Codes codes = place(parts);
    quantized::unpack_codes(weight, codes, stream);
    fetch(parts.codes, codes.codes);
    fetch(parts.scales, codes.scales);
    fetch(parts.zero_points, codes.zero_points);
    fetch(parts.global_scales, codes.global_scales);
    fetch(parts.groups, codes.groups);
    return parts;
  }

  testing::AssertionResult unpacks_to(const Weight& weight, const Bits& expected,
                                      const Strides& strides) {
    Bits before = expected;
    std::ranges::fill(before.values, 0x5a5a);
    const Placed placed(device(), before, strides);
    quantized::unpack(weight, stack_of(placed.view, weight.shape), stream);
    return placed.holds(expected);
  }

  testing::AssertionResult unpacks_to(const Weight& weight, const Bits& expected) {
    return unpacks_to(weight, expected, {expected.cols, 1});
  }

  testing::AssertionResult means(const Parts& parts, const Floats& values) {
    return unpacks_to(pack(parts), dense_of(parts.shape, f32, [&](auto row, auto col) {
                        return values.at(row * parts.shape.cols + col);
                      }));
  }

  void expect_packed_by_the_book(const Parts& parts) {
    SCOPED_TRACE(label_of(parts.shape));
    const Book book(parts);
    const Weight weight = pack(parts);
    EXPECT_EQ(weight.shape.filler_cols, book.filler_cols);
    EXPECT_TRUE(same_bytes(bytes_of(weight), book.bytes));
    EXPECT_EQ(load(book.bytes).shape, weight.shape);
    EXPECT_TRUE(unpacks_to(weight, dense_of(parts, parts.shape.dtype)));
    EXPECT_TRUE(same_bytes(Book(parts_of(weight)).bytes, book.bytes));
  }

  /// Also checks that the bytes are the manual's, and the host's.
  Parts checked_quantize(const Shape& shape, const Bits& dense) {
    const Weight weight = quantize(shape, dense);
    Parts parts = parts_of(weight);
    const Bytes bytes = bytes_of(weight);
    EXPECT_TRUE(same_bytes(bytes, Book(parts).bytes));
    EXPECT_EQ(load(bytes).shape, shape);
    if (device() != host) {
      const Buffer storage(host, bytes.size());
      std::ignore =
          quantized::quantize(stack_of(Placed(host, dense).view, shape), shape, storage.bytes());
      EXPECT_TRUE(same_bytes(bytes, storage.read()));
    }
    return parts;
  }

  /// Checks that the storage is left as it was.
  std::string refusal_to_pack(const Parts& parts) {
    const Buffer storage(device(), 1 << 16);
    std::string message =
        refusal_of([&] { std::ignore = quantized::pack(place(parts), storage.bytes(), stream); });
    EXPECT_TRUE(same_bytes(storage.read(), Bytes(1 << 16, unwritten)));
    return message;
  }

  Stream stream = thread_stream();

 private:
  std::list<Buffer> buffers_;
};

#define EXPECT_NOT_PACKED(parts, cause) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, refusal_to_pack(parts))

TILEWRIGHT_SUITE(QuantizedPack, QuantizedTest, back_ends());
TILEWRIGHT_SUITE(QuantizedRound, QuantizedTest, back_ends());
TILEWRIGHT_SUITE(QuantizedLoad, QuantizedTest, back_ends());

TEST_P(QuantizedPack, TheBytesAreThoseOfTheManual) {
  for (const Scheme& scheme : all_schemes()) {
    for (const Shape& shape : shapes_for(scheme)) expect_packed_by_the_book(scrambled_parts(shape));
  }
}

TEST_P(QuantizedPack, TakesTheWidthsThatOthersRefuse) {
  for (const Scheme& scheme : all_schemes()) {
    for (const int cols : {7392, 10944}) {
      const Parts parts = scrambled_parts({scheme, bf16, 2, cols});
      const Weight weight = load(bytes_of(pack(parts)));
      EXPECT_TRUE(unpacks_to(weight, dense_of(parts, bf16))) << label_of(parts.shape);
      EXPECT_TRUE(parts_of(weight) == parts) << label_of(parts.shape);
    }
  }
}

TEST_P(QuantizedPack, IntegersMeanWhatCheckpointsSay) {
  Parts parts({{int4, 128}, f16, 1, 8});
  std::iota(parts.codes.begin(), parts.codes.end(), 0);
  parts.set_scale_bits(0, bits_for(f16, 0.5));
  EXPECT_TRUE(means(parts, {-4, -3.5, -3, -2.5, -2, -1.5, -1, -0.5}));

  Parts reordered({{int4, 32, true, f16, true}, f16, 1, 4}, 2);
  reordered.codes = {0, 1, 2, 3};
  reordered.zero_points = {8, 8};
  reordered.groups = {1, 0, 1, 0};
  reordered.set_scale_bits(0, bits_for(f16, 0.5));
  reordered.set_scale_bits(1, bits_for(f16, 2));
  EXPECT_TRUE(means(reordered, {-16, -3.5, -12, -2.5}));
  EXPECT_EQ(pack(reordered).shape.filler_cols, 30);
}

TEST_P(QuantizedPack, FloatsMeanWhatCheckpointsSay) {
  Parts block({{fp8_block}, bf16, 1, 3});
  block.codes = {0x38, 0xC4, 0x7E};
  block.set_scale_bits(0, bits_for(f32, 1));
  EXPECT_TRUE(means(block, {1, -3, 448}));

  for (const Quantization format : {mxfp4, nvfp4}) {
    Parts parts({{format}, bf16, 1, 4});
    parts.codes = {1, 2, 7, 15};
    parts.scales[0] = format == mxfp4 ? 126 : 0x40;
    std::ranges::fill(parts.global_scales, 0.25);
    EXPECT_TRUE(means(parts, {0.25, 0.5, 3, -3}));
  }
}

TEST_P(QuantizedPack, KeepsTheLeastAndTheGreatestScales) {
  for (const Scheme& scheme : all_schemes()) {
    Parts parts = scrambled_parts({scheme, f32, 3, 130});
    const DType dtype = parts.scale_dtype;
    const std::uint32_t sign = scheme.format == mxfp4 ? 0 : 1U << (bits_of(dtype) - 1);
    const std::uint32_t greatest = scheme.format == mxfp4   ? 254
                                   : scheme.format == nvfp4 ? 0x7E
                                   : is_fp8(scheme.format)  ? 0x7F7FFFFF
                                   : dtype == f16           ? 0x7BFF
                                                            : 0x7AFFFFFFU >> (32 - bits_of(dtype));
    for (const std::uint32_t bits : {0U, sign, 1U, greatest, greatest | sign}) {
      parts.set_scale_bits(0, bits);
      expect_packed_by_the_book(parts);
    }
  }
}

TEST_P(QuantizedPack, AShardMayHaveEmptyGroupsAndMoreGroupsThanColumns) {
  Parts parts({{int4, 64, true, f16, true}, f16, 2, 5, 2}, 300);
  parts.groups = {299, 7, 299, 100, 7, 4, 4, 4, 4, 4};
  for (std::int64_t i = 0; i < 20; ++i) {
    const std::int64_t at = parts.scale_index(i / 5, parts.group_of(i / 5, i % 5));
    parts.codes[i] = i % 16;
    parts.set_scale_bits(at, 0x3C00 + at);
    parts.zero_points[at] = at % 16;
  }
  expect_packed_by_the_book(parts);
  EXPECT_EQ(pack(parts).shape.filler_cols, 2 * 64 + 2 - 5);
  EXPECT_TRUE(parts_of(pack(parts)) == parts);
}

TEST_P(QuantizedPack, UnpacksIntoAnyTypeAndLayout) {
  for (const Scheme& scheme : all_schemes()) {
    const Parts parts = scrambled_parts({scheme, f16, 17, 80});
    const Weight weight = pack(parts);
    for (const DType dtype : {f16, bf16, f32}) {
      const Bits expected = dense_of(parts, dtype);
      for (const Strides& strides : layouts_for(expected)) {
        EXPECT_TRUE(unpacks_to(weight, expected, strides)) << label_of(parts.shape);
      }
    }
  }
}

TEST_P(QuantizedPack, RefusesCodesAndZeroPointsOutOfRange) {
  Parts parts = scrambled_parts({{int4, 32, true}, f16, 20, 70, 2});
  parts.codes[39 * 70 + 3] = parts.codes[37 * 70 + 69] = 16;
  EXPECT_NOT_PACKED(parts, "the code of expert 1, row 17, column 69 is over 15");
  parts.zero_points[2 * 3 + 1] = 16;
  EXPECT_NOT_PACKED(parts, "the zero point of expert 0, row 2, group 1 is over 15");
  for (const auto& [format, code] :
       {std::pair(fp8, 0x7F), {fp8_block, 0xFF}, {mxfp4, 16}, {nvfp4, 255}}) {
    parts = scrambled_parts({{format}, f16, 3, 70});
    parts.codes[70 + 9] = code;
    EXPECT_NOT_PACKED(parts, is_fp8(format) ? "row 1, column 9 is NaN" : "column 9 is over 15");
  }
}

TEST_P(QuantizedPack, RefusesScalesThatAreNotFinite) {
  for (const auto& [scheme, bits] : {std::pair(Scheme{int4, 128}, 0x7C00U),
                                     {{int4, 128}, 0xFE00},
                                     {{int8, 128, false, bf16}, 0xFB00},
                                     {{int4, 128, true, f32}, 0x7B000000},
                                     {{fp8}, 0xFF800000},
                                     {{fp8_block}, 0x7FC00000},
                                     {{mxfp4}, 0xFF},
                                     {{nvfp4}, 0x7F}}) {
    Parts parts = scrambled_parts({scheme, f16, 129, 130});
    parts.set_scale_bits(parts.scale_index(128, parts.group_count - 1), bits);
    EXPECT_NOT_PACKED(parts,
                      concat("the scale of row 128, group ", parts.group_count - 1, " is NaN"));
  }
  Parts parts = scrambled_parts({{nvfp4}, f16, 3, 16});
  parts.global_scales[2] = INFINITY;
  EXPECT_NOT_PACKED(parts, "the global scale of row 2 is NaN or infinite");
}

TEST_P(QuantizedPack, RefusesGroupsOutOfRange) {
  Parts parts = scrambled_parts({{int4, 32, false, f16, true}, f16, 3, 70});
  for (const int group : {-1, 3}) {
    parts.groups[11] = group;
    EXPECT_NOT_PACKED(parts, concat("column 11 is ", group, ", but it must be from 0 to 2"));
  }
  parts.group_count = 0;
  EXPECT_NOT_PACKED(parts, "group_count is 0");
  parts = scrambled_parts({{int4, 32}, f16, 3, 70});
  parts.group_count = 2;
  EXPECT_NOT_PACKED(parts, "group_count is 2, but a row of a 3x70 weight of int4 has 3");
}

TEST_P(QuantizedPack, RefusesBadArraysAndStorage) {
  const Parts parts = scrambled_parts({{int4, 32, true}, f16, 3, 70});
  const Codes sound = place(parts);
  const std::span storage = place(Bytes(1 << 14));
  const auto pack_with = [&](auto member, auto value) {
    Codes codes = sound;
    codes.*member = value;
    return quantized::pack(codes, storage, stream);
  };
  EXPECT_REFUSED(pack_with(&Codes::codes, nullptr), "codes is 3x70, but its pointer is null");
  EXPECT_REFUSED(pack_with(&Codes::zero_points, nullptr), "zero_points is 3x3, but its pointer");
  EXPECT_REFUSED(pack_with(&Codes::scales, sound.codes + 1), "scales's pointer is not aligned");
  EXPECT_REFUSED(pack_with(&Codes::global_scales, place_array(Floats(3))), "the scheme has none");
  EXPECT_REFUSED(pack_with(&Codes::scales, storage.data() + 64), "the storage overlaps scales");
  EXPECT_REFUSED(pack_with(&Codes::shape, Shape{{int4, 48}}), "multiple of 32");
  EXPECT_REFUSED(quantized::pack(sound, storage.first(quantized::packed_bytes(parts.shape) - 1)),
                 "the storage is too small");
  EXPECT_REFUSED(quantized::pack(sound, storage.subspan(8)), "aligned to 16 bytes");
  if (device() == host) return;
  EXPECT_REFUSED(pack_with(&Codes::codes, parts.codes.data()), "host memory");
  EXPECT_REFUSED(quantized::pack(sound, Buffer(host, 1 << 14).bytes()), "must be memory of GPU");
}

TEST_P(QuantizedPack, UnpackingRefusesOutputsThatDoNotFit) {
  const Parts parts = scrambled_parts({{int4, 32, true, f16, true}, f16, 3, 70});
  const Weight weight = pack(parts);
  const void* spare = place(Bytes(1 << 12)).data();
  const auto unpack = [&](const Matrix& view) { quantized::unpack(weight, view.on(device())); };
  EXPECT_REFUSED(unpack(row_major(spare, f16, 70, 3)), "sizes do not match: weight is 70x3");
  EXPECT_REFUSED(unpack(row_major(spare, e4m3, 3, 70)), "must be f16, bf16 or f32");
  EXPECT_REFUSED(unpack(strided(spare, f16, 3, 70, 0, 1)), "overlaps itself");
  EXPECT_REFUSED(unpack(row_major(weight.data, f16, 3, 70)), "overlaps the packed weight");

  Codes codes = place(parts);
  codes.group_count = 2;
  EXPECT_REFUSED(quantized::unpack_codes(weight, codes), "the packed weight has 3 groups");
  codes.scales = codes.codes;
  EXPECT_REFUSED(quantized::unpack_codes(weight, codes), "scales overlaps codes");
  codes.shape.rows = 2;
  EXPECT_REFUSED(quantized::unpack_codes(weight, codes), "not that of the packed weight");
}

TEST_F(OnGpu, AGraphCanCaptureTheUnpackingOfAQuantisedWeightButNotItsLoading) {
  for (const int cols : {70, 128}) {
    const Parts parts = scrambled_parts({{int4, 32}, f16, 20, cols});
    const Buffer stored(any_gpu, Book(parts).bytes);
    const Placed dense(any_gpu, Bits(f16, 20, cols));
    const Graph graph([&] {
      EXPECT_REFUSED(quantized::load(stored.bytes(), any_gpu, thread_stream()), "cannot capture");
      quantized::unpack({stored.bytes().data(), parts.shape}, dense.view, thread_stream());
    });
    graph.replay();
    EXPECT_TRUE(dense.holds(dense_of(parts, f16)));
  }
}

/// Whether no code of its group comes nearer to any element, but for a rounding of the quotient.
testing::AssertionResult is_nearest(Parts parts, const Bits& dense) {
  const Quantization format = parts.shape.scheme.format;
  const int last = is_integer(format) ? (1 << code_bits(format)) - 1 : is_fp8(format) ? 126 : 7;
  for (std::int64_t i = 0; i < std::ssize(dense.values); ++i) {
    const double exact = value_of_bits(dense.dtype, dense.values[i]);
    const auto error = [&] {
      return std::abs(parts.value(i / dense.cols, i % dense.cols) - exact);
    };
    const double own = error();
    const int code = parts.codes[i],
              rank = is_integer(format) ? code : code % (is_fp8(format) ? 128 : 8);
    for (const int step : {-1, 1}) {
      if (rank + step < 0 || rank + step > last) continue;
      parts.codes[i] = code + step;
      if (error() < own - 0x1p-21 * std::abs(exact))
        return testing::AssertionFailure() << "Element " << i << " has code " << code;
    }
  }
  return testing::AssertionSuccess();
}

/// The most that an element may be off, as a part of the largest magnitude in its group. It is half
/// the widest step, and what a rounded scale may clip.
double worst_error(const Scheme& scheme) {
  if (is_fp8(scheme.format)) return 16.001 / 448;
  if (!is_integer(scheme.format)) return 0.2001;
  return (scheme.format == int4 ? 1. / 15 : 1. / 255) + 0x1p-7;
}

TEST_P(QuantizedRound, EveryElementGetsTheNearestCodeOfAScaleThatFits) {
  for (const Scheme& scheme : roundable_schemes()) {
    for (const Shape& shape : shapes_for(scheme)) {
      SCOPED_TRACE(label_of(shape));
      const Bits dense = random_dense(shape);
      const Parts parts = checked_quantize(shape, dense);
      EXPECT_TRUE(is_nearest(parts, dense));
      Floats largest(parts.scales.size()), errors(parts.scales.size());
      for (std::int64_t i = 0; i < std::ssize(dense.values); ++i) {
        const std::int64_t row = i / shape.cols, col = i % shape.cols;
        const std::int64_t at = parts.scale_index(row, parts.group_of(row, col));
        const float exact = value_of_bits(shape.dtype, dense.values[i]);
        largest[at] = std::max(largest[at], std::abs(exact));
        errors[at] = std::max(errors[at], std::abs(parts.value(row, col) - exact));
      }
      for (std::size_t i = 0; i < errors.size(); ++i) {
        ASSERT_LE(errors[i], worst_error(scheme) * largest[i]) << "in group " << i;
      }
    }
  }
}

TEST_P(QuantizedRound, IntegersFollowTheUsualRuleAndTiesGoToEven) {
  Parts parts = quantize({int4}, {15, -15, 1, 3, 5, -1, -3, 0});
  EXPECT_EQ(parts.scale(0, 0), 2);
  EXPECT_EQ(parts.codes, (Numbers{15, 0, 8, 10, 10, 8, 6, 8}));

  parts = quantize({int4, 0, true}, {-1.5, 6, 0.25, 0.75});
  EXPECT_EQ(parts.scale(0, 0), 0.5);
  EXPECT_EQ(parts.zero_points, Numbers{3});
  EXPECT_EQ(parts.codes, (Numbers{0, 15, 3, 5}));

  // A range always includes 0.
  EXPECT_EQ(quantize({int8, 0, true}, {250, 255}).codes, (Numbers{250, 255}));
  EXPECT_EQ(quantize({int8, 0, true}, {-250, -255}).zero_points, Numbers{255});
}

TEST_P(QuantizedRound, FloatsFollowTheUsualRulesAndTiesGoToEven) {
  Parts parts = quantize({fp8}, {-896, 34, 38, 0x1p-9, 0x3p-9});
  EXPECT_EQ(parts.scale(0, 0), 2);
  EXPECT_EQ(parts.codes, (Numbers{0xFE, 0x58, 0x5A, 0, 2}));

  parts = quantize({mxfp4}, {6.9, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5});
  EXPECT_EQ(parts.scale(0, 0), 1);
  EXPECT_EQ(parts.codes, (Numbers{7, 0, 2, 2, 4, 4, 6, 14}));
  EXPECT_EQ(quantize({mxfp4}, {7}).scale(0, 0), 2);

  Floats values(17);
  values.front() = 6 * 448 * 4;
  values.back() = -12;
  parts = quantize({nvfp4}, values);
  EXPECT_EQ(parts.global_scales, Floats{4});
  EXPECT_EQ(parts.scale(0, 0), 448);
  EXPECT_EQ(parts.scale(0, 1), 0.5);
  EXPECT_EQ(parts.codes.back(), 15);
}

TEST_P(QuantizedRound, EachExpertHasAGlobalScaleOfItsOwn) {
  const Shape shape{{nvfp4}, f32, 2, 16, 2};
  const Bits dense = dense_of(shape, f32, [](auto row, auto) { return 2688.F * (row + 1); });
  EXPECT_EQ(checked_quantize(shape, dense).global_scales, (Floats{2, 2, 4, 4}));
}

TEST_P(QuantizedRound, NoScaleVanishesAndNoValueOverflows) {
  for (const Scheme& scheme : roundable_schemes()) {
    for (const DType dtype : {f16, bf16, f32}) {
      const Shape shape{scheme, dtype, 4, 40};
      SCOPED_TRACE(label_of(shape));
      const float least = value_of_bits(dtype, 1);
      float most = dtype == f16 ? 65504 : dtype == bf16 ? 0x1.FEp127F : largest_f32;
      if (is_integer(scheme.format))
        most = std::min(most, scheme.scale_dtype == f16 ? 7 * 0x1p16F : 0x1p121F);
      for (const float first : {most, least, 0.F}) {
        const std::array sizes{first, -first, least, 0.F};
        const Bits dense = dense_of(shape, dtype, [&](auto row, auto col) {
          return col % 2 == 0 || row == 0 ? sizes.at(row) : -sizes.at(row);
        });
        const Parts parts = checked_quantize(shape, dense);
        EXPECT_GT(parts.scale(2, 0), 0);
        for (std::int64_t i = 0; i < std::ssize(dense.values); ++i) {
          const float value = parts.value(i / 40, i % 40);
          const float exact = value_of_bits(dtype, dense.values[i]);
          ASSERT_NE(bits_for(dtype, std::abs(value)), bits_for(dtype, INFINITY)) << exact;
          ASSERT_NEAR(value, exact, std::abs(exact) == most ? 0.26 * most : std::abs(exact));
        }
      }
    }
  }
}

TEST_P(QuantizedRound, TheLayoutOfTheWeightChangesNothing) {
  for (const Scheme& scheme : roundable_schemes()) {
    const Shape shape{scheme, f16, 9, 70, 2};
    const Bits dense = random_dense(shape);
    const Bytes expected = bytes_of(quantize(shape, dense));
    for (const Strides& strides : layouts_for(dense)) {
      const Placed placed(device(), dense, strides);
      const Weight weight =
          quantized::quantize(stack_of(placed.view, shape), shape, storage_for(shape), stream);
      EXPECT_TRUE(same_bytes(bytes_of(weight), expected)) << label_of(shape);
    }
  }
}

TEST_P(QuantizedRound, RefusesWhatNoScaleCanHoldAndWritesNothing) {
  for (const auto& [scheme, value, cause] :
       {std::tuple(Scheme{nvfp4}, NAN, "NaN or infinite at expert 1, row 17, column 69"),
        {{fp8_block}, -INFINITY, "NaN or infinite at expert 1, row 17, column 69"},
        {{int4, 32}, 5e5, "too large at expert 1, row 17, column 69: int4 with f16 scales"},
        {{int8, 0, true, f32}, -0x1p126, "too large at expert 1, row 17, column 69"}}) {
    const Shape shape{scheme, f32, 20, 70, 2};
    Bits dense = random_dense(shape);
    dense.at(37, 69) = dense.at(38, 0) = bits_for(f32, value);
    const Buffer storage(device(), quantized::packed_bytes(shape));
    const Placed placed(device(), dense);
    const std::string message = refusal_of([&] {
      std::ignore = quantized::quantize(stack_of(placed.view, shape), shape, storage.bytes());
    });
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, message);
    EXPECT_TRUE(same_bytes(storage.read(), Bytes(storage.bytes().size(), unwritten)));
  }
}

TEST_P(QuantizedRound, RefusesAShapeThatIsNotTheWeights) {
  const Placed dense(device(), Bits(f16, 16, 512));
  const std::span storage = place(Bytes(1 << 15));
  const auto as = [&](const Shape& shape) {
    return quantized::quantize(dense.view, shape, storage);
  };
  EXPECT_REFUSED(as({{}, f16, 16, 512, 2}), "is 16x512, but the shape is that of a 2x16x512");
  EXPECT_REFUSED(as({{}, bf16, 16, 512}), "types do not match");
  EXPECT_REFUSED(as({{int4, 32, false, f16, true}, f16, 16, 512}), "cannot choose an order");
  const Shape shape{{}, f16, 16, 512};
  EXPECT_REFUSED(quantized::quantize(dense.view, shape, storage.first(128)), "too small");
  EXPECT_REFUSED(
      quantized::quantize(row_major(storage.data(), f16, 16, 512).on(device()), shape, storage),
      "the storage overlaps weight");
}

Book sound_book(const Scheme& scheme) { return Book(scrambled_parts({scheme, f16, 21, 133})); }

/// The book with a value written at a byte.
Book edited(Book book, std::int64_t at, auto value) {
  std::memcpy(&book.bytes.at(at), &value, sizeof(value));
  return book;
}

constexpr Scheme act_order{int4, 32, true, f16, true};

TEST_P(QuantizedLoad, NoOtherSizeAndNoOtherVersionPasses) {
  const Bytes whole = sound_book({}).bytes;
  for (const std::size_t size : {0UL, 10UL, 127UL, 128UL, whole.size() - 1, whole.size() + 1}) {
    Bytes bytes = whole;
    bytes.resize(size);
    EXPECT_REFUSED(load(bytes),
                   concat(size < whole.size() ? "truncated" : "too long", ": it has ", size, " "));
  }
  EXPECT_REFUSED(load(edited(sound_book({}), 8, 2).bytes), "format version 2,");
  EXPECT_REFUSED(load(packed_by_the_book(random_sparse(f16, 4, 4))), "are not \"TWQUANTZ\"");
}

TEST_P(QuantizedLoad, NoticesAChangeToAnyByte) {
  const Book book(scrambled_parts({act_order, f16, 1, 40}));
  const std::span stored = place(book.bytes);
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const std::byte changed = book.bytes[i] ^ static_cast<std::byte>(1 << i % 8);
    copy_bytes(device(), &stored[i], &changed, 1);
    EXPECT_REFUSED(quantized::load(stored, device(), stream), "packed weight") << "byte " << i;
    copy_bytes(device(), &stored[i], &book.bytes[i], 1);
  }
  Book large(scrambled_parts({{int8}, f16, 48, 1024}));
  large.bytes[20000] ^= std::byte{1};
  EXPECT_REFUSED(load(large.bytes), "bytes 16512 to 32895 do not match their checksum");
}

TEST_P(QuantizedLoad, RefusesHeadersThatCannotBe) {
  const Book book = sound_book({int4, 32});
  EXPECT_REFUSED(load_resealed(edited(book, 12, '\7')), "unknown format, 7");
  EXPECT_REFUSED(load_resealed(edited(book, 13, '\0')), "unknown type, 0");
  EXPECT_REFUSED(load_resealed(edited(book, 14, '\4')), "unknown scale type, 4");
  EXPECT_REFUSED(load_resealed(edited(book, 15, '\10')), "unknown flags");
  EXPECT_REFUSED(load_resealed(edited(book, 16, 2L)), "no stack, but has 2 experts");
  EXPECT_REFUSED(load_resealed(edited(book, 24, -1L)), "cannot be negative");
  EXPECT_REFUSED(load_resealed(edited(book, 32, INT64_MAX)), "header is corrupt");
  EXPECT_REFUSED(load_resealed(edited(book, 40, 1L)), "filler");
  EXPECT_REFUSED(load_resealed(edited(book, 48, (1L << 32) + 32)), "group size");
  EXPECT_REFUSED(load_resealed(edited(book, 56, 0L)), "group_count is 0");
}

TEST_P(QuantizedLoad, RefusesAnOrderThatPackCouldNotHaveMade) {
  const Book book = sound_book(act_order);
  std::array<std::int32_t, 2> first{};
  std::memcpy(&first, &book.bytes[book.order], sizeof(first));
  EXPECT_REFUSED(load_resealed(edited(book, book.order, 133)), "names column 133 of 133");
  EXPECT_REFUSED(load_resealed(edited(book, book.order, -2)), "names column -2");
  EXPECT_REFUSED(load_resealed(edited(book, book.order, first[1])),
                 concat("lacks column ", first[0]));
  EXPECT_REFUSED(load_resealed(edited(book, book.order, std::array{first[1], first[0]})),
                 "not sorted");
  EXPECT_REFUSED(load_resealed(edited(book, book.groups, 5)), "names group 5 of 5");
  EXPECT_REFUSED(load_resealed(edited(book, book.checksums - 4, 1)), "are not all zero");
}

TEST_P(QuantizedLoad, RefusesScalesAndCodesThatKernelsCouldNotTake) {
  const auto refusal = [&](const Scheme& scheme, std::int64_t at, auto value) {
    return refusal_of([&] { load_resealed(edited(sound_book(scheme), 128 + at, value)); });
  };
  const std::string first_scale = "the scale or zero point of row 0, stored column 0 ";
  for (const auto& [message, cause] :
       {std::pair(refusal({int4, 32}, 512, std::uint16_t{0x7C00}), first_scale),
        {refusal({int4, 32, false, f32}, 512, 0x1p119F), first_scale},
        {refusal({int4, 32, true}, 512 + 64, '\20'), first_scale},
        {refusal({mxfp4}, 512, '\xFF'), first_scale},
        {refusal({nvfp4}, 512, '\x7F'), first_scale},
        {refusal({int4, 128}, 512, std::uint16_t{0}),
         "row 0, stored column 64 is out of range, or"},
        {refusal({fp8_block}, 1024 + 12, 1.F), "row 3, stored column 0 is out of range, or"},
        {refusal({fp8}, 1, '\xFF'), "the code of row 0, stored column 1 is NaN"},
        {refusal({fp8}, 2 * 1024 + 256, '\1'), "padding of row 0, stored column 160"},
        {refusal({int4, 32}, 2 * 576 + 512 + 4, '\1'), "padding of row 0, stored column 160"},
        {refusal({int8}, 3 * 1024 + 512, '\0'), "padding of row 24, stored column 0"}}) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, message);
  }
}

TEST_P(QuantizedLoad, RefusesRowScalesThatDoNotFollowFromTheBricks) {
  for (const Scheme& scheme : all_schemes()) {
    const Book book = sound_book(scheme);
    EXPECT_REFUSED(load_resealed(edited(book, book.row_scales + 8, NAN)), "headroom of row 1 ");
    EXPECT_REFUSED(load_resealed(edited(book, book.row_scales + 12, 0.5F)), "headroom of row 1 ");
    EXPECT_REFUSED(load_resealed(edited(book, book.row_scales + 248, 2.F)), "headroom of row 31 ");
  }
}

}  // namespace
}  // namespace tilewright::test::packing
