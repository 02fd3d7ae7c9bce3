// The tiles of the mma kernel, and what it is told at launch.
#pragma once

#include <array>
#include <span>

#include "formats/input.hpp"
#include "formats/slab.hpp"
#include "gemm/epilogue/epilogue.hpp"
#include "gemm/scheduler/partials.hpp"
#include "runtime/launch.hpp"

namespace tilewright::sm80_tiled {

struct Layout {
  [[nodiscard]] constexpr int warps() const { return tile_m / warp_m * (tile_n / warp_n); }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] constexpr int a_bytes(const Format& format) const {
    return tile_m * row_bytes(format, f16) * tile_k / slab_k(f16);
  }
  [[nodiscard]] constexpr int stage_bytes(const Format& format) const {
    return a_bytes(format) + tile_n * tile_k * 2;
  }

  int tile_m, tile_n, tile_k;
  int warp_m, warp_n;  ///< A warp's part of the tile.
  int stages;
  int blocks_per_sm;
};

/// Each fills, with its blocks, the 100 KB that an SM of Ada or of GeForce Ampere has.
inline constexpr auto dense_layouts = std::to_array<Layout>({
    {128, 256, 32, 64, 64, 4, 1},
    {128, 128, 32, 64, 64, 3, 2},
    {64, 64, 32, 32, 32, 4, 3},
});

/// A step is a whole brick deep, so such an SM holds no larger tile, and only two blocks of the
/// smaller. A warp's fragments are larger too, and leave no registers for 64 x 64 accumulators.
inline constexpr auto packed_layouts = std::to_array<Layout>({
    {128, 128, 64, 64, 32, 3, 1},
    {64, 64, 64, 32, 32, 3, 3},
});

[[nodiscard]] constexpr std::span<const Layout> layouts_of(bool is_packed) {
  return is_packed ? std::span<const Layout>(packed_layouts) : dense_layouts;
}

template <PersistentScheduler Scheduler>
struct Params {
  Scheduler scheduler;
  Input a, b;
  Major a_major, b_major;
  Partials partials;
  TileEpilogue epilogue;
};

template <class Scheduler>
[[nodiscard]] runtime::Kernel<Params<Scheduler>> kernel_for(const Problem& problem,
                                                            const Config& config);

}  // namespace tilewright::sm80_tiled
