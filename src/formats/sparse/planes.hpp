// What 2:4 sparsity does to the groups of a chunk, all at once and with no branch. Elements are
// only ever bits here, so the host and the GPU cannot disagree.
#pragma once

#include <array>
#include <cstdint>

#include "core/chunk.hpp"
#include "core/dtype.hpp"

namespace tilewright::sparse {

using Word = std::uint32_t;

/// Each digit of `selector` picks one of the eight bytes, or with 8 added fills a byte with its
/// sign.
[[nodiscard]] __host__ __device__ inline Word permute(Word low, Word high, Word selector) {
  Word result = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
#else
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const Word byte = ((selector & 4) != 0 ? high : low) >> selector % 4 * 8 & 0xff;
    result |= ((selector & 8) != 0 ? byte / 0x80 * 0xff : byte) << 8 * i;
  }
#endif
  return result;
}

/// A word as slots of `size` bytes. A truth about a slot is in its sign bit, or is a mask of it
/// all.
template <int size>
struct Slots {
  static constexpr int bits = 8 * size;
  static constexpr Word ones = size == 1 ? 0x01010101 : size == 2 ? 0x00010001 : 1;
  static constexpr Word signs = ones << (bits - 1);

  [[nodiscard]] __host__ __device__ static Word mask_of_signs(Word x) {
    return permute(x, 0, size == 1 ? 0xba98 : size == 2 ? 0xbb99 : 0xbbbb);
  }
  [[nodiscard]] __host__ __device__ static Word mask_of_bit(Word x, int bit) {
    return mask_of_signs(x << (bits - 1 - bit));
  }

  // These answer in the sign bits. Magnitudes rank as absolute values do, with NaN above infinity.
  [[nodiscard]] static constexpr Word is_nonzero(Word x) { return (x & ~signs) + ~signs; }
  [[nodiscard]] static constexpr Word is_no_smaller(Word x, Word y) {
    return (x | signs) - (y & ~signs);
  }

  /// The even slots of two words, and the odd ones.
  [[nodiscard]] __host__ __device__ static std::array<Word, 2> unzip(Word x, Word y) {
    if constexpr (size == 1) return {permute(x, y, 0x6420), permute(x, y, 0x7531)};
    return zip(x, y);
  }
  [[nodiscard]] __host__ __device__ static std::array<Word, 2> zip(Word even, Word odd) {
    if constexpr (size == 1) return {permute(even, odd, 0x5140), permute(even, odd, 0x7362)};
    if constexpr (size == 2) return {permute(even, odd, 0x5410), permute(even, odd, 0x7632)};
    return {even, odd};
  }

  /// From a nibble at the bottom of each slot to neighbouring nibbles...
  [[nodiscard]] __host__ __device__ static Word join_nibbles(Word x) {
    return permute(x | x >> (bits - 4), 0, size == 1 ? 0x4420 : 0x4440);
  }
  /// ...and back, but for the bits above them.
  [[nodiscard]] __host__ __device__ static Word part_nibbles(Word nibbles) {
    const Word bytes = permute(nibbles, 0, size == 1 ? 0x4140 : 0x4440);
    return bytes | bytes << (bits - 4);
  }
};

/// What a packed weight keeps of a chunk, in the order that it is stored.
struct Kept {
  std::array<Word, 2> values;
  Word nibbles;
};

/// A chunk with a word for each place in a group, and so a slot for each group.
template <DType dtype>
struct Planes {
  using Slot = Slots<size_of(dtype)>;
  static constexpr int groups = 4 / size_of(dtype);

  [[nodiscard]] __host__ __device__ static Planes of(const Chunk& chunk) {
    const auto [even_low, odd_low] = Slot::unzip(chunk.words[0], chunk.words[1]);
    const auto [even_high, odd_high] = Slot::unzip(chunk.words[2], chunk.words[3]);
    const auto ac = Slot::unzip(even_low, even_high), bd = Slot::unzip(odd_low, odd_high);
    return {ac[0], bd[0], ac[1], bd[1]};
  }

  [[nodiscard]] __host__ __device__ Chunk chunk() const {
    const auto even = Slot::zip(a, c), odd = Slot::zip(b, d);
    const auto low = Slot::zip(even[0], odd[0]), high = Slot::zip(even[1], odd[1]);
    return {{low[0], low[1], high[0], high[1]}};
  }

  /// Keeps the two largest magnitudes. Of equal ones, the lower place wins.
  [[nodiscard]] __host__ __device__ Planes pruned() const {
    const Word ab = Slot::is_no_smaller(a, b), ac = Slot::is_no_smaller(a, c);
    const Word ad = Slot::is_no_smaller(a, d), bc = Slot::is_no_smaller(b, c);
    const Word bd = Slot::is_no_smaller(b, d), cd = Slot::is_no_smaller(c, d);
    const auto wins_twice = [](Word x, Word y, Word z) {
      return Slot::mask_of_signs((x & y) | (x & z) | (y & z));
    };
    return {a & wins_twice(ab, ac, ad), b & wins_twice(~ab, bc, bd), c & wins_twice(~ac, ~bc, cd),
            d & wins_twice(~ad, ~bd, ~cd)};
  }

  /// The sign bits of the groups with three non-zeros: both of one half, and either of the other.
  [[nodiscard]] constexpr Word too_dense() const {
    const Word has_a = Slot::is_nonzero(a), has_b = Slot::is_nonzero(b);
    const Word has_c = Slot::is_nonzero(c), has_d = Slot::is_nonzero(d);
    return ((has_a & has_b & (has_c | has_d)) | (has_c & has_d & (has_a | has_b))) & Slot::signs;
  }

  /// Of sparse groups. One with fewer than two non-zeros also keeps +0, in its lowest free places.
  [[nodiscard]] __host__ __device__ Kept packed() const {
    const auto has = [](Word x) { return Slot::mask_of_signs(Slot::is_nonzero(x)); };
    const Word has_a = has(a), has_b = has(b), has_c = has(c), has_d = has(d);
    const Word first_is_b = has_b & (has_c | has_d), first_is_c = has_c & has_d;
    const Word first = (a & has_a) | (b & first_is_b) | (c & first_is_c);
    const Word second = pick(has_d, d, pick(has_c, c, b & has_b));
    const Word nibbles = (first_is_b & Slot::ones) | (first_is_c & 2 * Slot::ones) |
                         ((has_d | ~has_c) & 4 * Slot::ones) | ((has_c | has_d) & 8 * Slot::ones);
    return {Slot::zip(first, second), Slot::join_nibbles(nibbles)};
  }

  /// The first place is 0, 1 or 2, and the second 1, 2 or 3, so one bit can tell some of them.
  [[nodiscard]] __host__ __device__ static Planes unpacked(const Kept& kept) {
    const auto [first, second] = Slot::unzip(kept.values[0], kept.values[1]);
    const Word nibbles = Slot::part_nibbles(kept.nibbles);
    const Word first_is_b = Slot::mask_of_bit(nibbles, 0);
    const Word first_is_c = Slot::mask_of_bit(nibbles, 1);
    const Word second_is_c = ~Slot::mask_of_bit(nibbles, 2);
    const Word second_is_b = ~Slot::mask_of_bit(nibbles, 3);
    return {first & ~(first_is_b | first_is_c), (first & first_is_b) | (second & second_is_b),
            (first & first_is_c) | (second & second_is_c), second & ~(second_is_b | second_is_c)};
  }

  Word a, b, c, d;

 private:
  [[nodiscard]] static constexpr Word pick(Word mask, Word yes, Word no) {
    return (yes & mask) | (no & ~mask);
  }
};

}  // namespace tilewright::sparse
