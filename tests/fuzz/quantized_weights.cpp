// Stored quantised weights.
#include <cstddef>
#include <cstring>
#include <tuple>

#include "api/pack_support.hpp"
#include "api/quantized_book.hpp"
#include "core/message.hpp"
#include "fuzz/parsers.hpp"

namespace tilewright::test {
namespace {

using packing::Book;
using packing::Buffer;
using packing::Parts;

/// Bricks would otherwise take nearly every edit.
void edit(Case& call, Book& book) {
  Dice& dice = call.dice;
  const bool is_in_header = dice.percent(30);
  const std::int64_t offset =
      is_in_header
          ? dice.between(8, 63)
          : dice.between(dice.percent(50) ? book.row_scales - 1 : 0, std::ssize(book.bytes) - 1);
  const std::int64_t flips = dice.percent(50) ? 1 << dice.between(0, 7) : dice.between(1, 255);
  book.bytes[offset] ^= static_cast<std::byte>(flips);
  call.note(concat("Byte ", offset, " becomes ", std::to_integer<int>(book.bytes[offset]), '\n'));
}

/// Every array has its exact size, so that ASan sees a write past the end.
void expect_usable(const quantized::Weight& weight, const Book& stored) {
  const quantized::Shape& shape = weight.shape;
  const std::int64_t experts = shape.experts.value_or(1), groups = quantized::group_count(weight);
  expect(quantized::packed_bytes(shape) == stored.bytes.size(), "the size follows from the header");
  // The other sides, or the count of empty groups, may be vast.
  if (experts == 0 || shape.rows == 0 || shape.cols == 0 || groups > 1000) return;

  Parts parts(shape, groups);
  quantized::unpack_codes(weight, parts.view());
  std::vector<float> values(parts.codes.size());
  quantized::unpack(weight, row_major(values.data(), f32, shape.rows, shape.cols)
                                .batched(experts, shape.rows * shape.cols)
                                .on(host));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    expect(values[i] == parts.value(i / shape.cols, i % shape.cols), "its parts give its values");
  }
  const Buffer storage(host, stored.bytes.size());
  std::ignore = quantized::pack(parts.view(), storage.bytes());
  expect(storage.read() == stored.bytes, "its parts pack to the same bytes");
}

void damage_and_load(Case& call) {
  Dice& dice = call.dice;
  const std::vector schemes = packing::all_schemes();
  quantized::Shape shape{schemes[dice.between(0, std::ssize(schemes) - 1)], f16,
                         dice.between(0, 20), dice.spread_below(200) - 1};
  if (dice.percent(20)) shape.experts = dice.between(0, 2);
  call.note(concat(shape.experts.value_or(1), 'x', shape.rows, 'x', shape.cols, " of ",
                   packing::label_of(shape.scheme), '\n'));

  const Book sound(packing::scrambled_parts(shape));
  Book book = sound;
  const std::int64_t edits = dice.spread_below(4);
  for (int i = 0; i < edits; ++i) edit(call, book);
  // Checksums that match take the damage to the checks behind them.
  const bool is_resealed = dice.percent(80);
  if (is_resealed) book.reseal();
  if (dice.percent(5)) book.bytes.resize(dice.between(0, std::ssize(book.bytes) + 200));
  call.note(concat(book.bytes.size(), " bytes", is_resealed ? ", resealed\n" : "\n"));

  const Buffer stored(host, book.bytes);
  const auto weight =
      accepted<Error>(call, "packed weight", [&] { return quantized::load(stored.bytes(), host); });
  const bool is_sound = book.bytes == sound.bytes;
  if (!weight) {
    expect(!is_sound, "a sound weight loads");
    return;
  }
  expect(is_resealed || edits > 1 || is_sound, "a checksum notices one edit");
  expect_usable(*weight, book);
}

}  // namespace

Subject fuzz_quantized_weights() { return {damage_and_load}; }

}  // namespace tilewright::test
