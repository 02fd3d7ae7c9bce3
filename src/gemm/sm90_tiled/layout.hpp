// The tiles of the wgmma kernel, and its shared memory:
//
//   | barriers | stage 0 | stage 1 | ... | each consumer warp's store buffers |
//
// A stage holds one slab of A's tile and one of B's.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "core/integer.hpp"
#include "formats/tma_plan.hpp"
#include "gemm/epilogue/tma_store.hpp"
#include "gemm/mainloop/pipeline.hpp"

namespace tilewright::sm90_tiled {

struct Tile {
  int m, n;

  friend constexpr bool operator==(Tile, Tile) = default;
};

// Widths in steps of 16 let the last wave come out nearly full.
// clang-format off
inline constexpr auto dense_16_bit_tiles = std::to_array<Tile>({
    {128, 256}, {128, 240}, {128, 224}, {128, 208}, {128, 192}, {128, 176}, {128, 160}, {128, 144},
    {128, 128}, {128, 112}, {128, 96}, {128, 80}, {128, 64}, {64, 128}, {64, 64}, {64, 32}});
inline constexpr auto dense_other_tiles = std::to_array<Tile>({
    {128, 256}, {128, 192}, {128, 128}, {64, 128}, {64, 64}});
inline constexpr auto packed_16_bit_tiles = std::to_array<Tile>({
    {128, 256}, {128, 224}, {128, 192}, {128, 160}, {128, 128}, {128, 96}, {128, 64},
    {64, 128}, {64, 64}, {64, 32}});
inline constexpr auto packed_other_tiles = std::to_array<Tile>({
    {128, 256}, {128, 192}, {128, 128}, {128, 64}, {64, 64}, {64, 32}});
// clang-format on

/// The tiles that are compiled.
[[nodiscard]] constexpr std::span<const Tile> tiles_of(bool is_packed, DType dtype) {
  using Tiles = std::span<const Tile>;
  if (size_of(dtype) == 2) return is_packed ? Tiles(packed_16_bit_tiles) : dense_16_bit_tiles;
  return is_packed ? Tiles(packed_other_tiles) : dense_other_tiles;
}

/// A consumer warpgroup multiplies this many rows of the tile, and each of its warps a strip.
inline constexpr int group_m = 64;

/// Two short tiles share an SM, so that one multiplies while the other starts or finishes.
[[nodiscard]] constexpr int blocks_per_sm(int tile_m) { return tile_m == group_m ? 2 : 1; }

/// The producer warpgroup, and the consumers.
[[nodiscard]] constexpr int threads_of(int tile_m) { return 128 * (1 + tile_m / group_m); }

/// Rounded up, so that B starts where its swizzle does.
[[nodiscard]] constexpr int a_bytes(const Format& format, DType dtype, int tile_m) {
  return round_up(tile_m * row_bytes(format, dtype), 8 * slab_bytes);
}

[[nodiscard]] constexpr int dense_bytes(int rows, Major major) {
  return round_up(rows, major == Major::mn ? panel_rows : 1) * slab_bytes;
}

struct Layout : Pipeline {
  constexpr Layout(Tile tile, const Descriptor& a, Major b_major)
      : b_offset(a_bytes(*a.format, a.dtype, tile.m)) {
    const int budget = (228 / blocks_per_sm(tile.m) - 1) * 1024;
    const int buffer_bytes =
        tile.m / strip_rows * tma_store::buffers_a_warp * tma_store::buffer_bytes(a.is_packed());
    stage_bytes = b_offset + dense_bytes(tile.n, b_major);
    stages = std::min((budget - barrier_bytes - buffer_bytes) / stage_bytes, int{max_stages});
    total_bytes = end() + buffer_bytes;
  }

  int b_offset;  ///< In a stage.
  int total_bytes = 0;
};

/// A block's requests for one input in each step.
struct Fetch {
  int boxes;
  bool is_short;  ///< Its boxes have only `Edge::short_rows` rows.
  int bytes;      ///< That land in its stage, its partner's share included.
};

/// What becomes of the tiles at an input's end. TMA is slow to fill rows that lie outside a tensor,
/// so those are left stale instead. They feed only accumulators that lie outside D.
struct Edge {
  /// Of the K-major box that reaches the input's end, if that comes early.
  [[nodiscard]] constexpr int short_rows() const {
    return major == Major::mn ? 0 : length % (tile / sharers);
  }

  /// For the tile that starts at `first`, by a block that would ask for `boxes` of a whole one.
  [[nodiscard]] constexpr Fetch fetch(int first, int rank, int boxes) const {
    const int inside = std::max(std::min(length - first, tile), 0);
    if (major == Major::mn)
      return {ceil_div(inside, panel_rows), false, dense_bytes(inside, major)};
    const int own = inside - (sharers > 1 ? rank * tile / 2 : 0);
    return {own > 0 ? boxes : 0, own * sharers < tile, inside * row_bytes};
  }

  Major major;
  int length;  ///< A packed weight counts in whole strips.
  int tile;
  int sharers;  ///< Two, if both blocks of a cluster need the tile and each loads half of it.
  int row_bytes = slab_bytes;
};

}  // namespace tilewright::sm90_tiled
