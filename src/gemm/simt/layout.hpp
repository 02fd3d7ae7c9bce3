// The tiles of the ffma kernel, and which thread touches which part of them.
#pragma once

#include <array>

namespace tilewright::simt {

inline constexpr int tile_k = 8;

/// A thread's accumulators are squares of 4 x 4, whose factors each take one 16-byte load. Its
/// warp's squares tile a patch of 16 x 32.
inline constexpr int square = 4;
inline constexpr int patch_m = 16;
inline constexpr int patch_n = 32;
inline constexpr int warp_n = 2 * patch_n;

/// A 16-byte load from shared memory serves half a warp in a cycle, rather than a quarter, if each
/// lane shares its address with the lane 1 away, or each with the lane 2 away. Hence this order.
[[nodiscard]] constexpr int row_in_patch(int lane) {
  return (lane / 16 * 2 + lane / 2 % 2) * square;
}
[[nodiscard]] constexpr int col_in_patch(int lane) {
  return (lane / 4 % 4 * 2 + lane % 2) * square;
}

/// A stage holds each input as a line for each k. The padding spreads a column over the banks.
[[nodiscard]] constexpr int line_bytes(int length) { return (length + square) * 4; }

/// Neighbours trade places. A vector load or store ties its elements to even and odd registers,
/// and this puts each accumulator in the other bank from the factor of B that is read with it.
[[nodiscard]] constexpr int byte_of(int length, int k, int index) {
  return k * line_bytes(length) + (index ^ 1) * 4;
}

/// The first element of a step that a thread copies. Its others lie in the same line, every
/// `threads / tile_k` places.
struct CopyPlace {
  /// Neighbouring lanes follow the input's shorter stride, and a warp writes to 32 banks.
  constexpr CopyPlace(int thread, int threads, bool along_k) {
    const int run = threads / tile_k;
    const int line = thread / run;
    first = along_k ? thread / tile_k : thread % run;
    k = along_k ? thread % tile_k : line / 2 + line % 2 * (tile_k / 2);
  }

  int first, k;
};

/// The row to copy for `row` of an input that has `rows`. Reading another row in place of one past
/// the edge saves a test on each copy, and its accumulators are unused. Neighbours get different
/// ones, since a copy is far slower if its lanes share an address.
[[nodiscard]] constexpr int row_to_copy(int row, int rows) {
  const int mask = rows >= 32 ? 31 : rows >= 8 ? 7 : 0;
  return row < rows ? row : row & mask;
}

struct Layout {
  [[nodiscard]] constexpr int warps() const { return tile_m / warp_m * (tile_n / warp_n); }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] constexpr int a_bytes() const { return tile_k * line_bytes(tile_m); }
  [[nodiscard]] constexpr int stage_bytes() const {
    return a_bytes() + tile_k * line_bytes(tile_n);
  }
  [[nodiscard]] constexpr int shared_bytes() const { return stages * stage_bytes(); }

  int tile_m, tile_n;
  int warp_m;
  int stages;
  int blocks_per_sm;
};

inline constexpr std::array<Layout, 3> layouts{{
    {.tile_m = 128, .tile_n = 256, .warp_m = 64, .stages = 3, .blocks_per_sm = 1},
    {.tile_m = 128, .tile_n = 128, .warp_m = 64, .stages = 4, .blocks_per_sm = 2},
    {.tile_m = 64, .tile_n = 128, .warp_m = 32, .stages = 4, .blocks_per_sm = 3},
}};

}  // namespace tilewright::simt
