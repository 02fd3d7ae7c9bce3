// The tiles of the mma kernel, which all follow from the token tile.
#pragma once

#include <algorithm>

#include "gemm/skinny/fragment.hpp"

namespace tilewright::skinny::mma {

inline constexpr int warps = 8;
inline constexpr int threads = 32 * warps;
inline constexpr int stages = 5;

/// A warp multiplies all the tokens by this many weight columns, over this much of each step.
inline constexpr int warp_n = 32;
inline constexpr int warp_k = 16;

struct Layout {
  explicit constexpr Layout(int token_tile)
      : tile_m(token_tile),
        tile_n(token_tile <= 16 ? 32 : 64),
        parts(warps * warp_n / tile_n),
        tile_k(parts * warp_k) {}

  [[nodiscard]] constexpr int stage_elements() const { return (tile_n + tile_m) * tile_k; }
  [[nodiscard]] constexpr int strips() const { return tile_n / fragment_n; }
  [[nodiscard]] constexpr int tile_fragments() const { return strips() * tile_m / fragment_m; }

  /// The ring, which the warps' partial sums reuse at the end.
  [[nodiscard]] constexpr int shared_bytes() const {
    return std::max(stages * stage_elements() * 2, parts * tile_fragments() * fragment_bytes);
  }

  int tile_m;
  int tile_n;  ///< Wider with more tokens, which every block reads again.
  int parts;   ///< Warps that share each step's K.
  int tile_k;
};

static_assert(Layout(64).shared_bytes() <= 99 * 1024, "Ada and GeForce Ampere allow no more");

}  // namespace tilewright::skinny::mma
