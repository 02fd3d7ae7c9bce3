// Stored 2:4 weights.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <tuple>

#include "api/pack_support.hpp"
#include "core/dtype.hpp"
#include "core/message.hpp"
#include "formats/sparse/stored.hpp"
#include "fuzz/parsers.hpp"
#include "support/operand.hpp"

namespace tilewright::test {
namespace {

using packing::Buffer;
using packing::Bytes;
using sparse::Header;

void edit_field(Case& call, Bytes& bytes) {
  Dice& dice = call.dice;
  const std::size_t offset = dice.one_of({offsetof(Header, version), offsetof(Header, type),
                                          offsetof(Header, rows), offsetof(Header, cols)});
  const std::size_t size = offset < offsetof(Header, rows) ? 4 : 8;
  std::uint64_t value = 0;
  std::memcpy(&value, &bytes[offset], size);
  if (dice.percent(50)) value = dice.percent(80) ? 1ULL << dice.between(0, 63) : 0;
  value += dice.between(-3, 3);
  std::memcpy(&bytes[offset], &value, size);
  call.note(concat("The field at byte ", offset, " becomes ", value, '\n'));
}

void edit_byte(Case& call, Bytes& bytes) {
  const std::int64_t offset = call.dice.between(0, std::ssize(bytes) - 1);
  bytes[offset] ^= static_cast<std::byte>(call.dice.between(1, 255));
  call.note(concat("Byte ", offset, " becomes ", std::to_integer<int>(bytes[offset]), '\n'));
}

/// Every allocation has its exact size, so that ASan sees a read past the end.
void expect_usable(const sparse::Weight& weight, std::size_t stored_size) {
  expect(sparse::packed_bytes(weight.dtype, weight.rows, weight.cols) == stored_size,
         "the size follows from the header");
  if (weight.rows == 0 || weight.cols == 0) return;  // The other side may be vast.
  const auto matrix = [](DType dtype, std::int64_t rows, std::int64_t cols) {
    return Operand(host, dtype, {.rows = rows, .cols = cols}, {.packed = true}, true);
  };
  const Operand dense = matrix(weight.dtype, weight.rows, weight.cols);
  sparse::unpack(weight, dense.view());
  const Buffer storage(host, stored_size);
  std::ignore = sparse::pack(dense.view(), storage.bytes());  // It throws unless that is 2:4.

  // The kernels must read the weight as `unpack` does.
  const Operand x = matrix(weight.dtype, 1, weight.cols);
  fill(x.view(), 1);
  const Operand from_packed = matrix(f32, 1, weight.rows);
  const Operand from_dense = matrix(f32, 1, weight.rows);
  linear(x.view(), weight, from_packed.view());
  linear(x.view(), dense.view(), from_dense.view());
  const std::string differences = differing_bits(from_packed.view(), from_dense.view());
  expect(differences.empty(), "it multiplies as its dense form does, but not in " + differences);
}

void damage_and_load(Case& call) {
  Dice& dice = call.dice;
  const DType dtype = dice.one_of({f16, bf16, e4m3});
  const std::int64_t rows = dice.between(0, 33);
  const packing::Bits bits = packing::random_sparse(dtype, rows, dice.spread_below(256) - 1);
  call.note(concat("A ", bits.rows, 'x', bits.cols, " weight of ", name_of(dtype), '\n'));

  const Bytes sound = packing::packed_by_the_book(bits);
  Bytes bytes = sound;
  const std::int64_t edits = dice.spread_below(4);
  for (int i = 0; i < edits; ++i) (dice.percent(40) ? edit_field : edit_byte)(call, bytes);
  // Checksums that match take the damage to the checks behind them.
  const bool is_resealed = dice.percent(75);
  if (is_resealed) packing::reseal(bytes, bits);
  if (dice.percent(10)) bytes.resize(dice.between(0, std::ssize(bytes) + 200));
  call.note(concat(bytes.size(), " bytes", is_resealed ? ", with matching checksums\n" : "\n"));

  const Buffer stored(host, bytes);
  const auto weight =
      accepted<Error>(call, "packed weight", [&] { return sparse::load(stored.bytes(), host); });
  if (!weight) {
    expect(bytes != sound, "a sound weight loads");
    return;
  }
  expect(is_resealed || edits > 1 || bytes == sound, "a checksum notices one edit");
  expect_usable(*weight, bytes.size());
}

}  // namespace

Subject fuzz_weights() { return {damage_and_load}; }

}  // namespace tilewright::test
