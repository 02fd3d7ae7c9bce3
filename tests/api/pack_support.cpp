#include "pack_support.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>

#include "core/dtype.hpp"
#include "formats/sparse/brick.hpp"

namespace tilewright::test::packing {
namespace {

using sparse::Brick;
using sparse::Bricks;

void put(Bytes& bytes, std::int64_t offset, std::uint64_t value, int size) {
  std::memcpy(&bytes[offset], &value, size);
}

std::uint64_t checksum(const Bytes& bytes, std::int64_t offset, std::int64_t size) {
  std::uint64_t sum = 0;
  for (std::int64_t i = 0; i < size / 4; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[offset + 4 * i], 4);
    sum += word * static_cast<std::uint64_t>(2 * i + 1);
  }
  return sum;
}

std::int64_t strips_of(const Bits& bits) { return bits.cols == 0 ? 0 : (bits.rows + 15) / 16; }

/// Where an element is in its allocation.
std::int64_t index_of(const Bits& bits, const Strides& strides, std::int64_t row,
                      std::int64_t col) {
  return strides.offset + (strides.row < 0 ? row - (bits.rows - 1) : row) * strides.row +
         (strides.col < 0 ? col - (bits.cols - 1) : col) * strides.col;
}

Bytes laid_out(const Bits& bits, const Strides& strides) {
  const int size = size_of(bits.dtype);
  if (bits.values.empty()) return Bytes(16, unwritten);
  const std::int64_t last = strides.offset + (bits.rows - 1) * std::abs(strides.row) +
                            (bits.cols - 1) * std::abs(strides.col);
  Bytes bytes((last + 1) * size, unwritten);
  for (std::int64_t row = 0; row < bits.rows; ++row) {
    for (std::int64_t col = 0; col < bits.cols; ++col) {
      put(bytes, index_of(bits, strides, row, col) * size, bits.padded(row, col), size);
    }
  }
  return bytes;
}

}  // namespace

std::uint32_t Bits::sign() const { return 1U << (8 * size_of(dtype) - 1); }

Bits random_sparse(DType dtype, std::int64_t rows, std::int64_t cols) {
  std::mt19937 random(rows * 1000 + cols);
  Bits bits(dtype, rows, cols);
  const std::uint32_t largest = bits.sign() - 1;
  for (std::int64_t row = 0; row < rows; ++row) {
    unsigned mask = 0;
    for (std::int64_t col = 0; col < cols; ++col) {
      if (col % 4 == 0) {
        do mask = random() % 16;
        while (std::popcount(mask) > 2);
      }
      const std::uint32_t choices[] = {1, largest,
                                       static_cast<std::uint32_t>(1 + random() % largest)};
      const std::uint32_t magnitude = choices[std::min<std::size_t>(random() % 8, 2)];
      bits.at(row, col) = (random() & bits.sign()) | (mask >> col % 4 & 1 ? magnitude : 0);
    }
  }
  return bits;
}

Bits without_negative_zeros(Bits bits) {
  std::ranges::replace(bits.values, bits.sign(), 0U);
  return bits;
}

Bytes packed_by_the_book(const Bits& bits) {
  const Bits clean = without_negative_zeros(bits);
  const Bricks bricks(bits.dtype, bits.rows, bits.cols);
  const Brick brick = bricks.brick;
  Bytes stored(128 + strips_of(bits) * (bricks.strip_bytes() + 8));
  std::memcpy(stored.data(), "TWSPARSE", 8);
  put(stored, 8, 1, 4);
  put(stored, 12, bits.dtype == f16 ? 1 : bits.dtype == bf16 ? 2 : 3, 4);
  put(stored, 16, bits.rows, 8);
  put(stored, 24, bits.cols, 8);
  for (std::int64_t row = 0; row < strips_of(bits) * 16; ++row) {
    for (std::int64_t col = 0; col < bricks.depth * brick.cols(); col += 4) {
      unsigned kept = 0;
      for (int place = 0; place < 4; ++place)
        kept |= (clean.padded(row, col + place) != 0) << place;
      while (std::popcount(kept) < 2) kept |= kept + 1;  // Sets the lowest clear bit.
      const int places[] = {std::countr_zero(kept), static_cast<int>(std::bit_width(kept)) - 1};

      const std::int64_t start = 128 + bricks.offset_of(row, col);
      const int line = row % 16, group = col % brick.cols() / 4;
      for (const int i : {0, 1}) {
        put(stored, start + brick.value_offset(line, 2 * group + i),
            clean.padded(row, col + places[i]), size_of(bits.dtype));
      }
      const int nibble = brick.nibble_index(line, group);
      stored[start + Brick::value_bytes + nibble / 2] |=
          static_cast<std::byte>((places[0] | places[1] << 2) << nibble % 2 * 4);
    }
  }
  reseal(stored, bits);
  return stored;
}

void reseal(Bytes& stored, const Bits& bits) {
  put(stored, 32, checksum(stored, 0, 32), 8);
  const Bricks bricks(bits.dtype, bits.rows, bits.cols);
  for (std::int64_t strip = 0; strip < strips_of(bits); ++strip) {
    put(stored, 128 + bricks.bytes() + 8 * strip,
        checksum(stored, 128 + strip * bricks.strip_bytes(), bricks.strip_bytes()), 8);
  }
}

Buffer::Buffer(Device device, const Bytes& contents)
    : device_(device), memory_(device, contents.size(), Memory::Source::driver) {
  if (!contents.empty()) copy_bytes(device, memory_.data(), contents.data(), contents.size());
}

Bytes Buffer::read() const {
  Bytes contents(bytes().size());
  copy_bytes(device_, contents.data(), memory_.data(), contents.size());
  return contents;
}

std::vector<Strides> layouts_for(const Bits& bits) {
  const std::int64_t pitch = round_up(bits.cols + 1, 16);
  const std::int64_t column_pitch = round_up(bits.rows + 1, 16);
  return {{bits.cols, 1},    {pitch, 1},  {pitch, 1, 1},           {1, bits.rows},
          {1, column_pitch}, {-pitch, 1}, {2 * bits.cols + 1, -2}, {2, -2 * bits.rows - 1}};
}

Placed::Placed(Device device, const Bits& bits, const Strides& strides)
    : strides_(strides), buffer_(device, laid_out(bits, strides)) {
  const std::int64_t first = bits.values.empty() ? 0 : index_of(bits, strides, 0, 0);
  view = strided(buffer_.bytes().data() + first * size_of(bits.dtype), bits.dtype, bits.rows,
                 bits.cols, strides.row, strides.col)
             .on(device);
}

testing::AssertionResult Placed::holds(const Bits& bits) const {
  return same_bytes(buffer_.read(), laid_out(bits, strides_));
}

testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  const auto [found, wanted] = std::ranges::mismatch(actual, expected);
  return testing::AssertionFailure()
         << "Byte " << found - actual.begin() << " of " << actual.size() << " is "
         << std::to_integer<int>(*found) << ", not " << std::to_integer<int>(*wanted);
}

std::string refusal_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::invalid_argument) << error.what();
    return error.what();
  }
  return "There was no error.";
}

}  // namespace tilewright::test::packing
