// The tiles of the mma kernel.
#pragma once

#include <array>

namespace tilewright::mma {

inline constexpr int tile_k = 32;

struct Layout {
  [[nodiscard]] constexpr int warps() const { return tile_m / warp_mn * (tile_n / warp_mn); }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] constexpr int stage_bytes() const { return (tile_m + tile_n) * tile_k * 2; }
  [[nodiscard]] constexpr int shared_bytes() const { return stages * stage_bytes(); }

  int tile_m, tile_n;
  int warp_mn;  ///< The side of a warp's square of sums.
  int stages;
  int blocks_an_sm;
};

/// Each fills, with its blocks, the 100 KB that an SM of Ada or of GeForce Ampere has.
inline constexpr std::array<Layout, 3> layouts{{
    {.tile_m = 128, .tile_n = 256, .warp_mn = 64, .stages = 4, .blocks_an_sm = 1},
    {.tile_m = 128, .tile_n = 128, .warp_mn = 64, .stages = 3, .blocks_an_sm = 2},
    {.tile_m = 64, .tile_n = 64, .warp_mn = 32, .stages = 4, .blocks_an_sm = 3},
}};

}  // namespace tilewright::mma
