// The tiles of the skinny mma kernel, and what it is told at launch.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "formats/dense/unaligned_lines.hpp"
#include "formats/slab.hpp"
#include "gemm/epilogue/fragment_store.hpp"
#include "gemm/scheduler/split_scheduler.hpp"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"

namespace tilewright::sm80_skinny {

inline constexpr int warps = 8;
inline constexpr int threads = 32 * warps;

/// The weights that a kernel takes.
enum class Weight : std::uint8_t { aligned, unaligned, packed, quantized };

struct Layout {
  /// For either major of the weight.
  [[nodiscard]] constexpr int weight_bytes(const Descriptor& of) const {
    if (weight != Weight::unaligned)
      return round_up(tile_n * row_bytes(of) * tile_k / slab_k(f16), 8 * slab_bytes);
    return std::max(tile_n * unaligned_line_bytes(tile_k), tile_k * unaligned_line_bytes(tile_n));
  }
  [[nodiscard]] constexpr int stage_bytes(const Descriptor& of) const {
    return weight_bytes(of) + tile_m * tile_k * 2;
  }

  [[nodiscard]] constexpr int strips() const { return tile_n / fragment_n; }
  [[nodiscard]] constexpr int tile_fragments() const { return strips() * tile_m / fragment_m; }

  /// A warp multiplies all the tokens by this many strips: two, where registers allow.
  [[nodiscard]] constexpr int warp_strips() const {
    return tile_m <= (weight == Weight::quantized ? 16 : 64) ? 2 : 1;
  }

  /// Warps that share each step's K.
  [[nodiscard]] constexpr int parts() const { return warps * warp_strips() / strips(); }

  /// The stages, which the warps' partial sums reuse at the end.
  [[nodiscard]] constexpr int shared_bytes(const Descriptor& of) const {
    return std::max(stages * stage_bytes(of), parts() * tile_fragments() * fragment_bytes);
  }

  Weight weight;
  int tile_m;
  int tile_n;  ///< Wider with more tokens, which every block reads again.
  int tile_k;
  int stages;
};

/// With any format, they keep within the 99 KB of Ada and GeForce Ampere.
inline constexpr auto layouts = std::to_array<Layout>({
    {Weight::aligned, 16, 32, 128, 5},
    {Weight::aligned, 32, 64, 64, 5},
    {Weight::aligned, 64, 64, 64, 5},
    // A weight that may be unaligned costs a sector more for each run of a line, so runs are
    // longer. It is worth a tile of 128 tokens too, as any other kernel would first copy it.
    {Weight::unaligned, 16, 64, 128, 4},
    {Weight::unaligned, 32, 64, 64, 5},
    {Weight::unaligned, 64, 64, 64, 5},
    {Weight::unaligned, 128, 64, 64, 3},
    // A packed one takes fewer bytes, so a step has twice as much of it.
    {Weight::packed, 16, 64, 128, 5},
    {Weight::packed, 32, 64, 128, 4},
    {Weight::packed, 64, 128, 64, 4},
    // Each warp copies one strip, and decodes whole bricks.
    {Weight::quantized, 16, 128, 128, 4},
    {Weight::quantized, 32, 128, 64, 5},
    {Weight::quantized, 64, 128, 64, 5},
});

[[nodiscard]] constexpr Weight packed_kind(const Format& format) {
  return format.is_quantized() ? Weight::quantized : Weight::packed;
}

struct PartialFragment {
  float4 lanes[32];
};

template <SplitKScheduler Scheduler>
struct Params {
  Scheduler scheduler;
  Input weight, tokens;
  Lines unaligned_weight;
  Major weight_major, token_major;
  bool weight_is_constant;
  PartialFragment* workspace;
  FragmentMode store_mode;
  Epilogue epilogue;
  Codebook codebook;
  int weight_bytes;  ///< In a stage.
};

template <class Scheduler>
struct ReductionParams {
  Layout layout;
  Params<Scheduler> product;
};

/// For `layouts[index]`.
template <class Scheduler>
[[nodiscard]] runtime::Kernel<Params<Scheduler>> kernel_for(const Problem& problem, int index);

/// It adds the shares of K, with one block for each tile.
template <class Scheduler>
[[nodiscard]] runtime::Kernel<ReductionParams<Scheduler>> reduction_for(DType dtype,
                                                                        DType accumulate);

[[nodiscard]] std::vector<EntryPoint> reduction_entry_points();

}  // namespace tilewright::sm80_skinny
