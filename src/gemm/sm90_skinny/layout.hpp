// The tiles of the skinny TMA kernel, and its shared memory:
//
//   | barriers | stage 0 | stage 1 | ... | padding | reduction buffer |
//
// A stage holds some slabs of the weight, and then as many of the tokens. A folded norm keeps its
// weight in the padding.
#pragma once

#include <algorithm>

#include "core/integer.hpp"
#include "formats/slab.hpp"
#include "gemm/epilogue/fragment_store.hpp"
#include "gemm/mainloop/pipeline.hpp"
#include "gemm/scheduler/deal.hpp"
#include "select/family.hpp"

namespace tilewright::sm90_skinny {

inline constexpr int swizzle_bytes = 8 * slab_bytes;

/// Weight columns that one consumer warpgroup multiplies.
inline constexpr int group_n = 64;
inline constexpr int max_tile_n = 2 * group_n;

/// fp8 has two sets of accumulators, which with the most tokens leave no registers for bricks.
/// Beside so many, a quantised weight is too small a part of a stage for narrow tiles to pay.
[[nodiscard]] constexpr int max_tile_m_of(DType dtype, const Format& format) {
  const bool is_halved = format.is_quantized() || (format.is_packed() && dtype == e4m3);
  return is_halved ? max_skinny_m / 2 : max_skinny_m;
}

/// With the most tokens, a second warpgroup would leave too few stages or registers.
[[nodiscard]] constexpr int max_tile_n_of(int tile_m, DType dtype, const Format& format) {
  return tile_m == max_tile_m_of(dtype, format) && !format.is_quantized() ? group_n : max_tile_n;
}

/// One for the weight, and one for the tokens.
inline constexpr int producer_warps = 2;

[[nodiscard]] constexpr int threads_of(int tile_n) {
  return 32 * (4 * ceil_div(tile_n, group_n) + producer_warps);
}

/// A stage of a packed weight passes through registers all at once, beside fp8's second set of
/// accumulators. With more tokens the pipeline has no room for deep stages anyway.
[[nodiscard]] constexpr int max_slabs(int tile_m, DType dtype, const Format& format) {
  if (!format.is_packed()) return 4;
  if (format.is_quantized()) return 32 / format.code_bits;
  const int slabs = std::clamp(max_skinny_m / tile_m, 1, 4) / (dtype == e4m3 ? 2 : 1);
  return std::max(slabs * format.sparsity / 2, 1);
}

/// A quantised weight is decoded two bricks at a time.
[[nodiscard]] constexpr int min_slabs(const Format& format) {
  return format.is_quantized() ? 2 : 1;
}

/// Half an SM, so that the next launch can move in and start loading while this one finishes.
inline constexpr int shared_budget = 113 * 1024;

/// What a fused layer adds.
struct Fusion {
  int weights_a_tile = 1;  ///< Each has a reduction buffer of its own.
  int norm_bytes = 0;      ///< For each stage.
};

struct Layout : Pipeline {
  /// With at most `steps` stages, as a short K needs no more.
  constexpr Layout(const Config& config, const Descriptor& weight, int steps, Fusion fusion = {})
      : slabs(config.tile_k / slab_k(weight.dtype)),
        weight_bytes(slabs * config.tile_n * row_bytes(weight)),
        token_offset(round_up(weight_bytes, swizzle_bytes)) {
    stage_bytes = token_offset + slabs * config.tile_m * slab_bytes;
    // `wgmma` always reads 64 rows. Those past the tile feed only accumulators that are dropped.
    const int overread = (round_up(config.tile_n, group_n) - config.tile_n) * slab_bytes;
    const int padding =
        weight.is_packed() ? 0 : std::max(overread - (stage_bytes - weight_bytes), 0);
    const int strips = ceil_div(config.tile_n / fusion.weights_a_tile, fragment_n);
    const int reduction = fusion.weights_a_tile * fragment_bytes *
                          Deal::slots(strips, config.tile_m / fragment_m, config.split);
    // A buffer that reuses the stages costs a barrier across the cluster, so a small one is worth
    // part of a stage.
    const int reserved = reduction <= 8 * 1024 ? reduction : 0;
    const int room = shared_budget - barrier_bytes - reserved;
    stages = std::min({(room - padding) / stage_bytes, room / (stage_bytes + fusion.norm_bytes),
                       int{max_stages}, steps});
    const int used = end() + std::max(padding, stages * fusion.norm_bytes);
    reduction_offset = used + reduction <= shared_budget ? used : barrier_bytes;
    total_bytes = std::max(used, reduction_offset + reduction);
  }

  [[nodiscard]] constexpr bool reduction_reuses_stages() const {
    return reduction_offset == barrier_bytes;
  }

  int slabs;         ///< In a stage.
  int weight_bytes;  ///< In a stage.
  int token_offset;
  int reduction_offset = 0;
  int total_bytes = 0;
};

}  // namespace tilewright::sm90_skinny
