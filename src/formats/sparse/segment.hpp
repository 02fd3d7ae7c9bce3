// A segment is 32 bytes of a dense row, and the unit in which a weight is converted: its kept
// values are one vector of a brick, and its nibbles are neighbours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/chunk.hpp"
#include "formats/sparse/brick.hpp"
#include "formats/sparse/planes.hpp"
#include "formats/sparse/stored.hpp"

namespace tilewright::sparse {

inline constexpr int segment_bytes = 2 * chunk_bytes;

/// A brick has two segments for each lane of a warp.
inline constexpr int brick_lanes = 32;

template <int bytes>
using Unsigned = std::conditional_t<bytes == 1, std::uint8_t,
                                    std::conditional_t<bytes == 2, std::uint16_t, std::uint32_t>>;

/// The bits of a chunk's `i`-th element.
template <DType dtype>
[[nodiscard]] constexpr auto element_of(const Chunk& chunk, int i) {
  using Slot = Slots<size_of(dtype)>;
  const Word word = chunk.words[i * Slot::bits / 32];
  return static_cast<Unsigned<size_of(dtype)>>(word >> i * Slot::bits % 32);
}

/// A segment as it lies in a row.
struct RowSegment {
  Chunk low, high;
};

template <DType dtype>
struct Segment {
  static constexpr int count = segment_bytes / size_of(dtype);
  static constexpr int groups = count / group_cols;

  [[nodiscard]] __host__ __device__ static Segment of(const RowSegment& row) {
    return {{Planes<dtype>::of(row.low), Planes<dtype>::of(row.high)}};
  }
  [[nodiscard]] __host__ __device__ RowSegment row() const {
    return {halves[0].chunk(), halves[1].chunk()};
  }

  Planes<dtype> halves[2];
};

/// Which segment of a weight.
template <DType dtype>
struct Place {
  static constexpr int per_row = Brick(dtype).cols() / Segment<dtype>::count;
  static constexpr int per_brick = Brick::rows * per_row;
  static_assert(per_brick == 2 * brick_lanes);

  std::int64_t strip;
  std::int64_t brick;  ///< In the strip.
  int index;           ///< In the brick, row by row.

  [[nodiscard]] constexpr std::int64_t row() const { return strip * Brick::rows + index / per_row; }
  [[nodiscard]] constexpr std::int64_t col() const {
    return brick * Brick(dtype).cols() + first_group() * group_cols;
  }

  /// In bytes from the start of the strip.
  [[nodiscard]] constexpr std::int64_t brick_offset() const { return brick * Brick(dtype).bytes(); }

  // In bytes from the start of the brick.
  [[nodiscard]] constexpr int values_offset() const {
    return Brick(dtype).value_offset(index / per_row, 2 * first_group());
  }
  [[nodiscard]] constexpr int nibbles_offset() const {
    return Brick::value_bytes + Brick(dtype).nibble_index(index / per_row, first_group()) / 2;
  }

 private:
  [[nodiscard]] constexpr int first_group() const {
    return index % per_row * Segment<dtype>::groups;
  }
};

/// What a brick holds of a segment.
template <DType dtype>
struct PackedSegment {
  using Nibbles = Unsigned<Segment<dtype>::groups / 2>;
  static constexpr int nibble_bits_a_half = 4 * Planes<dtype>::groups;

  [[nodiscard]] static constexpr PackedSegment of(const Kept& low, const Kept& high) {
    return {{{low.values[0], low.values[1], high.values[0], high.values[1]}},
            low.nibbles | high.nibbles << nibble_bits_a_half};
  }

  [[nodiscard]] constexpr Kept kept(int half) const {
    return {{values.words[2 * half], values.words[2 * half + 1]},
            nibbles >> half * nibble_bits_a_half};
  }

  [[nodiscard]] constexpr Pair pair(int g) const {
    return {element_of<dtype>(values, 2 * g), element_of<dtype>(values, 2 * g + 1),
            nibbles >> 4 * g & 15};
  }

  [[nodiscard]] __host__ __device__ static PackedSegment load(const std::byte* strip,
                                                              const Place<dtype>& place) {
    const std::byte* brick = strip + place.brick_offset();
    return {read<Chunk>(brick + place.values_offset()),
            read<Nibbles>(brick + place.nibbles_offset())};
  }

  __host__ __device__ void store(std::byte* strip, const Place<dtype>& place) const {
    std::byte* brick = strip + place.brick_offset();
    write(brick + place.values_offset(), values);
    write<Nibbles>(brick + place.nibbles_offset(), nibbles);
  }

  /// Its share of the strip's checksum.
  [[nodiscard]] __host__ __device__ std::uint64_t checksum(const Place<dtype>& place) const {
    const auto start = static_cast<std::uint32_t>(place.brick) * (Brick(dtype).bytes() / 4);
    const int offset = place.nibbles_offset();
    std::uint64_t sum = checksum_term(start + offset / 4, nibbles << offset % 4 * 8);
    for_each_index<4>([&](int i) {
      sum += checksum_term(start + place.values_offset() / 4 + i, values.words[i]);
    });
    return sum;
  }

  Chunk values;
  std::uint32_t nibbles;
};

}  // namespace tilewright::sparse
