// The numbers in the cost model (model.cpp) that `tilewright tune` fits to a GPU. They count clocks
// and shares of a datasheet's rates where they can, so that the defaults carry over to other GPUs.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "select/correction.hpp"

namespace tilewright {

/// A kernel design. Its dense, sparse and fp8 families share their costs. Those that decode a
/// quantised weight have other limits, and so costs of their own.
enum class Design : std::uint8_t {
  skinny_tma,
  skinny_mma,
  skinny_unaligned,
  wgmma,
  mma,
  ffma,
  ffma_sliced,
  skinny_ffma,
  tiny_mma,
  tiny_ffma,
  general,
  skinny_tma_quantized,
  skinny_mma_quantized,
  wgmma_quantized,
};

inline constexpr int design_count = static_cast<int>(Design::wgmma_quantized) + 1;

[[nodiscard]] constexpr bool is_skinny_tma(Design design) {
  return design == Design::skinny_tma || design == Design::skinny_tma_quantized;
}

[[nodiscard]] constexpr bool is_wgmma(Design design) {
  return design == Design::wgmma || design == Design::wgmma_quantized;
}

inline constexpr std::array<std::string_view, design_count> design_names{
    "skinny_tma", "skinny_mma",           "skinny_unaligned",     "wgmma",          "mma",
    "ffma",       "ffma_sliced",          "skinny_ffma",          "tiny_mma",       "tiny_ffma",
    "general",    "skinny_tma_quantized", "skinny_mma_quantized", "wgmma_quantized"};

struct DesignCosts {
  float launch_us;     ///< From the previous kernel's end to this one's, with no work to do.
  float step_us;       ///< For a block to pass on a stage whose data is already there.
  float wave_us;       ///< For a block to start on its next tile.
  float peak_share;    ///< Of its instruction's peak rate, that the main loop reaches...
  float sparse_share;  ///< ...and of twice that, with a 2:4 weight.
  float memory_share;  ///< Of the datasheet's bandwidth.
  float intake_bytes;  ///< An SM's shared-memory fill rate, a clock.
  float write_clocks;  ///< For a block to write an element of D...
  float stray_clocks;  ///< ...and more, if D's type or alignment rules out its fastest stores.
  float idle_cost;     ///< Of the idle SMs' share of bandwidth, that the busy ones fail to take up.
};

struct Constants {
  /// A constant as a profile spells it. All are positive.
  struct Named {
    std::string name;
    float* value;
  };

  /// With the values for a GPU that has not been fitted.
  Constants();

  /// All but the corrections, in a fixed order.
  [[nodiscard]] std::vector<Named> named();

  std::array<DesignCosts, design_count> designs;
  std::array<Correction, design_count> corrections;  ///< Empty where none was learned.

  // Against 16-bit types, after allowing for their size.
  float fp8_share = 0.9F;
  float sparse_fp8_share = 0.6F;
  float tf32_share = 1;

  /// Of `wgmma`'s usual rate, if two warpgroups share a tile of over 128 rows.
  float tall_tile_share = 0.9F;

  float round_trip_us = 0.5F;  ///< To memory and back.
  float line_cost = 0.8F;      ///< Each cache line of a stage's depth adds this much of a step.
  float row_switch_bytes = 4;  ///< Starting a run of a row costs as much as reading these.

  // Of another cache line, where rows do not start on one.
  float straddled_read_cost = 0.3F;
  float straddled_write_cost = 0.3F;
  float sparse_write_cost =
      1;  ///< Against a dense kernel's, whose accumulators lie along the rows of D.

  // What the epilogue adds to the time of a large tile's fastest stores.
  float wide_write_cost = 0.7F;      ///< For an f32 output...
  float c_cost = 0.6F;               ///< ...and for C.
  float activation_clocks = 0.1F;    ///< For each element, if the activation is smooth.
  float pingpong_write_cost = 1.3F;  ///< One warpgroup stores a tile more slowly than two...
  float pingpong_exposure = 0.1F;    ///< ...but only this much of that delays the next tile.
  float cached_write_cost = 0.5F;    ///< Of memory's time for C and D, if they fit in L2.

  float cache_bytes = 30;       ///< That L2 delivers in a clock, for each SM.
  float multicast_cost = 0.6F;  ///< Of a read from L2, if a cluster shares it...
  float resident_cost = 0.6F;   ///< ...or if it is of the smaller input, which stays close by.
  float shared_resident_cost = 0.45F;  ///< ...or both.
  float stream_k_misses = 0.05F;       ///< Of stream-K's rereads, for each L2's worth of inputs.

  float hiding_us = 15;      ///< So much reading ahead hides half of a skinny kernel's launch.
  float waiting_us = 0.4F;   ///< What a skinny kernel loses if its weight is not constant.
  float crowding_us = 0.4F;  ///< Blocks on one SM get in each other's way.
  float blocking_us = 0.3F;  ///< A full last wave leaves the next launch no room to start early.
  float partner_us = 0.03F;  ///< For each other block of a cluster or a split.

  float finishing_clocks = 8;  ///< For a warp of a skinny kernel to finish a row of its strip.

  float exchange_us = 0.4F;   ///< For a cluster to trade a large tile's partial sums...
  float exchange_bytes = 30;  ///< ...of which an SM sends so many a clock.
  float relaunch_us = 1.5F;   ///< For the next such cluster to take its place.

  float partials_us = 1.6F;   ///< For the launch that adds partial sums...
  float partials_bytes = 7;   ///< ...which go out to L2 and back at so many a clock, for each SM.
  float repack_us = 1.6F;     ///< For the launch that repacks...
  float repack_share = 0.9F;  ///< ...which reaches this much of the datasheet's bandwidth.

  // Decoding a quantised weight.
  float decode_share = 0.75F;      ///< Of an SM's issue slots, that two warpgroups fill...
  float lone_decode_share = 0.5F;  ///< ...and that one does.
  float decode_exposure = 0.3F;    ///< Of the lesser of decoding and multiplying, that adds on.
  float scaled_fp8_share = 0.8F;   ///< As `fp8_share`, with scales for each block.
  float expand_share = 0.7F;       ///< As `repack_share`, for expanding the whole weight.
};

}  // namespace tilewright
