#include "gemm/sm90_skinny/pacing.hpp"

#include <algorithm>
#include <cmath>

#include "select/roofline.hpp"

namespace tilewright::sm90_skinny {
namespace {

// Amounts of data, as the time that memory takes to deliver them to the whole GPU.
constexpr double head_us = 1.0;      // Covers a block's set-up and its first round trip.
constexpr double window_us = 1.3;    // Just keeps memory busy.
constexpr double prefetch_us = 4.0;  // With the stages, covers the gap and the blocks' spread.

/// Blocks do not get equal shares of bandwidth, and finish over about this much of a launch. The
/// next one needs the slowest block's trigger, and should start before the fastest has left.
constexpr double finishing_spread = 0.28;

/// If it starts later, it puts two blocks on each SM that has been left. Those are slow to trigger
/// in their turn, and soon every launch runs on half of the SMs, a third slower. So a block also
/// triggers by the clock, when this much of the time that memory needs for the launch remains.
constexpr double deadline_margin = 0.42;
constexpr double longest_wait_cycles = 1 << 30;

/// A launch that reads for longer gains more by an even spread than by the earliest start.
constexpr double long_launch_us = 16;

int rounded(double value) { return static_cast<int>(std::lround(value)); }

}  // namespace

Pacing pacing_of(const Config& config, const Product& product, const SplitScheduler& scheduler,
                 const Layout& layout, const GpuProperties& gpu) {
  const int resident = std::min(scheduler.blocks(), 2 * gpu.sm_count);
  const auto us_for = [&](int bytes_a_block) {
    return transfer_us(real(bytes_a_block) * resident, gpu.memory_gb_per_s);
  };
  const double step_us = us_for(layout.weight_bytes);
  const double weight_share = real(layout.weight_bytes) / layout.stage_bytes;
  const int steps = scheduler.most_steps();

  const double head_lines = std::min(head_us / us_for(slab_bytes), 256.0);
  const bool along_k = product.problem.b.major != Major::mn;
  const int rows = config.tile_n / (product.problem.b.is_packed() ? strip_rows : 1);
  const int head_shift = along_k
                             ? std::max(rounded(std::log2(head_lines / rows)), 0)
                             : config.tile_n * size_of(product.problem.dtype()) / (2 * slab_bytes);
  const int head_rows = along_k ? rows : rounded(head_lines) >> head_shift;
  // The head delays the set-up, which costs more than it gains unless the launch starts cold and
  // has much to read.
  const bool is_constant = product.operands.b.is_constant;
  // With more blocks than SMs, the next launch has to wait for free slots, which times it well.
  const bool has_free_slots = scheduler.blocks() <= gpu.sm_count;
  const double cycles_per_us = gpu.clock_ghz * 1e3;
  const double deadline_us = steps * step_us * (1 - deadline_margin * weight_share);
  return {
      .head_rows = is_constant || steps <= layout.stages ? 0 : head_rows,
      .head_shift = head_shift,
      .early_steps = is_constant ? layout.stages : 0,
      .early_window = std::max(rounded(window_us / step_us), 1),
      .prefetch_steps = rounded(prefetch_us / step_us),
      // Slower where tokens take a large part of the previous kernel's own bandwidth.
      .prefetch_interval = rounded(step_us / weight_share * cycles_per_us),
      .trigger_step = has_free_slots ? steps - rounded(steps * finishing_spread * weight_share) : 0,
      .trigger_cycles = rounded(std::min(deadline_us * cycles_per_us, longest_wait_cycles))};
}

int shared_bytes_of(const Config& config, const SplitScheduler& scheduler, const Layout& layout,
                    const GpuProperties& gpu) {
  const int blocks = scheduler.blocks();
  // Larger clusters cannot reach every SM, and would need a second wave.
  const bool fills_gpu = blocks <= gpu.sm_count && blocks > 0.9 * gpu.sm_count && config.split <= 2;
  const double bytes = real(blocks) * scheduler.most_steps() * layout.weight_bytes;
  const bool is_long = transfer_us(bytes, gpu.memory_gb_per_s) > long_launch_us;
  return fills_gpu && is_long ? shared_budget + 1024 : layout.total_bytes;
}

}  // namespace tilewright::sm90_skinny
