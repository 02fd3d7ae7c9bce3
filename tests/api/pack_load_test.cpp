// Stored weights: whatever is wrong with the bytes, `load` refuses them and says where.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "formats/sparse/brick.hpp"
#include "pack_support.hpp"
#include "support/fixtures.hpp"

namespace tilewright::test::packing {
namespace {

/// A sound weight with ragged edges, to spoil.
struct Stored {
  explicit Stored(DType dtype) : bits(random_sparse(dtype, 21, 133)) {}

  [[nodiscard]] std::int64_t value_byte(int row, int col, int which) const {
    return brick_start(row, col) + bricks.brick.value_offset(row % 16, 2 * group_of(col) + which);
  }

  /// Returns the byte that it is in.
  std::int64_t set_nibble(int row, int col, int value) {
    const int nibble = bricks.brick.nibble_index(row % 16, group_of(col));
    const std::int64_t at = brick_start(row, col) + sparse::Brick::value_bytes + nibble / 2;
    const int shift = nibble % 2 * 4;
    bytes[at] = (bytes[at] & ~(std::byte{15} << shift)) | static_cast<std::byte>(value << shift);
    return at;
  }

  [[nodiscard]] int group_of(int col) const { return col % bricks.brick.cols() / 4; }
  [[nodiscard]] std::int64_t brick_start(int row, int col) const {
    return sparse::header_bytes + bricks.offset_of(row, col);
  }

  Bits bits;
  sparse::Bricks bricks{bits.dtype, bits.rows, bits.cols};
  Bytes bytes = packed_by_the_book(bits);
};

class LoadTest : public OnEachBackEnd {
 protected:
  static void load(const Bytes& bytes) {
    static_cast<void>(sparse::load(Buffer(device(), bytes).bytes(), device(), thread_stream()));
  }

  static void load_resealed(Stored stored) {
    reseal(stored.bytes, stored.bits);
    load(stored.bytes);
  }
};

TILEWRIGHT_SUITE(Load, LoadTest, back_ends());

TEST_P(Load, TheBytesAloneGiveTheTypeAndTheSizes) {
  for (const DType dtype : {f16, bf16, e4m3}) {
    const Buffer buffer(device(), Stored(dtype).bytes);
    const sparse::Weight weight = sparse::load(buffer.bytes(), device(), thread_stream());
    EXPECT_EQ(weight.dtype, dtype);
    EXPECT_EQ(weight.rows, 21);
    EXPECT_EQ(weight.cols, 133);
    EXPECT_EQ(weight.device, device() == host ? host : gpu(0));
    EXPECT_REFUSED(sparse::load(buffer.bytes().subspan(8), device()), "aligned to 16 bytes");
  }
}

TEST_P(Load, NoOtherSizePasses) {
  const Bytes whole = Stored(f16).bytes;
  for (const std::size_t size :
       {0UL, 5UL, 10UL, 127UL, 128UL, whole.size() - 1, whole.size() + 1}) {
    Bytes bytes = whole;
    bytes.resize(size);
    EXPECT_REFUSED(load(bytes),
                   concat(size < whole.size() ? "truncated" : "too long", ": it has ", size, " "));
  }
}

TEST_P(Load, ANewerVersionIsRefusedByNumberWhateverFollowsIt) {
  Bytes bytes = Stored(f16).bytes;
  bytes[8] = std::byte{2};
  EXPECT_REFUSED(load(bytes), "format version 2,");
  bytes.resize(12);
  EXPECT_REFUSED(load(bytes), "format version 2,");
  EXPECT_REFUSED(load(Bytes(4096)), "no packed weight");
}

TEST_P(Load, ASealedHeaderIsStillNotTrusted) {
  const auto with = [](int offset, auto value) {
    Stored stored(f16);
    std::memcpy(&stored.bytes[offset], &value, sizeof(value));
    return stored;
  };
  EXPECT_REFUSED(load_resealed(with(12, 0)), "unknown type, 0");
  EXPECT_REFUSED(load_resealed(with(12, 4)), "unknown type, 4");
  EXPECT_REFUSED(load_resealed(with(16, std::int64_t{-21})), "cannot be negative");
  EXPECT_REFUSED(load_resealed(with(24, INT64_MAX)), "too large");
  EXPECT_REFUSED(load_resealed(with(16, std::int64_t{1} << 40)), "truncated");
  EXPECT_REFUSED(load_resealed(with(24, std::int64_t{128 + 1})), "padding");
  EXPECT_REFUSED(load_resealed(with(100, '\1')), "byte 100 is not zero");
}

TEST_P(Load, NoFlippedBitGoesUnnoticed) {
  for (const DType dtype : {f16, e4m3}) {
    const Bytes sound = packed_by_the_book(random_sparse(dtype, 13, 61));
    const Buffer buffer(device(), sound);
    for (std::size_t at = 0; at < sound.size(); ++at) {
      Bytes bytes = sound;
      bytes[at] ^= std::byte{1} << (at + at / 8) % 8;
      copy_bytes(device(), buffer.bytes().data(), bytes.data(), bytes.size());
      ASSERT_THROW(static_cast<void>(sparse::load(buffer.bytes(), device(), thread_stream())),
                   Error)
          << "byte " << at;
    }
  }
}

TEST_P(Load, AWrongValueIsTracedToItsStrip) {
  Stored stored(bf16);
  stored.bytes[stored.value_byte(18, 64, 0)] ^= std::byte{1};
  const std::int64_t strip = stored.bricks.strip_bytes();
  EXPECT_REFUSED(load(stored.bytes),
                 concat("rows 16 to 20, in bytes ", 128 + strip, " to ", 127 + 2 * strip));

  stored = Stored(bf16);
  const auto brick = stored.bytes.begin() + 128;
  const int size = stored.bricks.brick.bytes();
  std::swap_ranges(brick, brick + size, brick + size);
  EXPECT_REFUSED(load(stored.bytes), "rows 0 to 15,");
}

TEST_P(Load, OnlySixNibblesPass) {
  for (const DType dtype : {f16, e4m3}) {
    for (int nibble = 0; nibble < 16; ++nibble) {
      Stored stored(dtype);
      const int row = 3 + nibble, col = 8 * nibble + 4;
      const std::int64_t at = stored.set_nibble(row, col, nibble);
      if (std::ranges::count(std::array{0x4, 0x8, 0x9, 0xC, 0xD, 0xE}, nibble) == 1) {
        EXPECT_NO_THROW(load_resealed(stored));
        continue;
      }
      const std::string where =
          concat("metadata of row ", row, ", columns ", col, " to ", col + 3, ", at byte ", at);
      EXPECT_REFUSED(load(stored.bytes), where);
      EXPECT_REFUSED(load_resealed(stored), where);
    }
  }
}

// A kernel multiplies the padding, so NaN there would reach the result.
TEST_P(Load, NothingHidesInThePadding) {
  for (const DType dtype : {f16, e4m3}) {
    for (const auto& [row, col] : {std::pair{21, 0}, {31, 128}, {0, 136}, {20, 132}}) {
      Stored stored(dtype);
      stored.bytes[stored.value_byte(row, col, 1)] = std::byte{0xff};
      EXPECT_REFUSED(load_resealed(stored), concat("padding of row ", row, ", columns ", col, " "));
    }
    Stored stored(dtype);
    stored.set_nibble(25, 40, 0xE);
    EXPECT_REFUSED(load_resealed(stored), "padding of row 25, columns 40 ");
  }
}

}  // namespace
}  // namespace tilewright::test::packing
