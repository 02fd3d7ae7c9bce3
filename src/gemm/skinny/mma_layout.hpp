// The tiles of the mma kernel, which all follow from the token tile and the weights that it takes.
#pragma once

#include <algorithm>

#include "gemm/skinny/fragment.hpp"
#include "gemm/skinny/unaligned_lines.hpp"
#include "select/family.hpp"

namespace tilewright::skinny::mma {

inline constexpr int warps = 8;
inline constexpr int threads = 32 * warps;

/// A warp multiplies all the tokens by this many weight columns, in slices of this depth.
inline constexpr int warp_n = 32;
inline constexpr int warp_k = 16;

struct Layout {
  /// A weight that may be unaligned costs a sector more for each run of a line, so runs are longer.
  constexpr Layout(int token_tile, Reach reach)
      : weight_reach(reach),
        tile_m(token_tile),
        tile_n(token_tile <= 16 && reach != Reach::any ? 32 : 64),
        parts(warps * warp_n / tile_n),
        tile_k(token_tile <= 16 ? 128 : 64),
        stages(token_tile <= 16 && reach == Reach::any ? 4 : 5) {}

  /// For either order of the weight.
  [[nodiscard]] constexpr int weight_bytes() const {
    if (weight_reach != Reach::any) return tile_n * tile_k * 2;
    return std::max(tile_n * unaligned_line_bytes(tile_k), tile_k * unaligned_line_bytes(tile_n));
  }

  [[nodiscard]] constexpr int stage_bytes() const { return weight_bytes() + tile_m * tile_k * 2; }
  [[nodiscard]] constexpr int strips() const { return tile_n / fragment_n; }
  [[nodiscard]] constexpr int tile_fragments() const { return strips() * tile_m / fragment_m; }

  /// The ring, which the warps' partial sums reuse at the end.
  [[nodiscard]] constexpr int shared_bytes() const {
    return std::max(stages * stage_bytes(), parts * tile_fragments() * fragment_bytes);
  }

  Reach weight_reach;
  int tile_m;
  int tile_n;  ///< Wider with more tokens, which every block reads again.
  int parts;   ///< Warps that share each step's K.
  int tile_k;
  int stages;
};

static_assert(std::max(Layout(16, Reach::any).shared_bytes(),
                       Layout(64, Reach::any).shared_bytes()) <= 99 * 1024,
              "Ada and GeForce Ampere allow no more");

}  // namespace tilewright::skinny::mma
