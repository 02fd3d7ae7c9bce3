#include <algorithm>
#include <array>

#include "embedding/copy.cuh"
#include "embedding/launch.hpp"
#include "embedding/max.cuh"
#include "embedding/pool.cuh"
#include "runtime/device.hpp"

namespace tilewright::embedding {
namespace {

/// For kernels whose waves go on until the work is done.
constexpr std::int64_t max_waves = 1 << 16;

#if __CUDA_ARCH__ == 750
[[maybe_unused]] constexpr int min_blocks = 8;  // Turing holds no more.
#else
[[maybe_unused]] constexpr int min_blocks = blocks_per_sm;
#endif

/// The other forms need 64 registers.
template <PoolForm form>
__global__ void __launch_bounds__(block_threads, form == PoolForm::plain ? min_blocks : 8)
    pool_kernel(const __grid_constant__ PoolParams params) {
  pool<form>(NativeWave(), params);
}

constexpr std::array pool_kernels{pool_kernel<PoolForm::plain>, pool_kernel<PoolForm::short_bags>,
                                  pool_kernel<PoolForm::full>};

__global__ void __launch_bounds__(block_threads, min_blocks)
    copy_kernel(const __grid_constant__ CopyParams params) {
  copy_rows(NativeWave(), params);
}

__global__ void __launch_bounds__(block_threads)
    audit_kernel(const __grid_constant__ AuditParams params) {
  ptx::pdl_wait();
  audit(NativeWave(), params);
}

__global__ void __launch_bounds__(block_threads)
    max_kernel(const __grid_constant__ MaxParams params) {
  ptx::pdl_wait();
  pool_by_max(NativeWave(), params);
}

struct QuantizeParams {
  Quantizer quantizer;
  runtime::Mailbox::Slot flaws;
  bool only_checks;
};

/// A wave for each row.
__global__ void __launch_bounds__(block_threads)
    quantize_kernel(const __grid_constant__ QuantizeParams params) {
  const auto& [quantizer, flaws, only_checks] = params;
  const NativeWave wave;
  const std::int64_t waves = std::int64_t{gridDim.x} * (block_threads / NativeWave::width);
  const auto across = [&](float value, auto combine) {
    return reduce(wave, value, NativeWave::width, combine);
  };
  ptx::pdl_wait();
  if (!only_checks && flaws.largest != nullptr && flaws.has_mail()) return;
  for (std::int64_t at = wave.index(); at < std::int64_t{quantizer.rows.count}; at += waves) {
    const auto row = static_cast<std::uint32_t>(at);
    if (!only_checks) {
      quantizer.write_row(row, wave.lane(), NativeWave::width, across);
    } else if (const RowFlaw flaw =
                   quantizer.flaw_in(row, wave.lane(), NativeWave::width, across)) {
      if (wave.lane() == 0) flaws.post(flaw.rank);
      return;
    }
  }
}

}  // namespace

void launch_pool(PoolParams params, const Sources& sources, const LaunchContext& context) {
  const int width = runtime::wave_width(context.device);
  const auto kernel = pool_kernels.at(static_cast<std::size_t>(params.form(sources)));
  while (params.advance(sources, width)) {
    runtime::launch(kernel, grid_of(params.waves, width), params, context);
  }
}

void launch_copy(CopyParams params, const Sources& sources, const LaunchContext& context) {
  const int width = runtime::wave_width(context.device);
  while (params.advance(sources, width, context.gpu->sm_count)) {
    runtime::launch(copy_kernel, grid_of(params.waves, width), params, context);
  }
}

void launch_max(const Job& job, const Grouping& grouping, const LaunchContext& context) {
  const int width = runtime::wave_width(context.device);
  const std::int64_t waves =
      std::min(ceil_div(std::int64_t{job.bag_count} << grouping.log_lanes, width), max_waves);
  runtime::launch(max_kernel, grid_of(waves, width), MaxParams{job, grouping, waves}, context);
}

void launch_audit(const Job& job, const LaunchContext& context) {
  const int width = runtime::wave_width(context.device);
  const std::int64_t waves =
      std::min<std::int64_t>(std::max(job.indices.size, job.bag_count) / width + 1, max_waves);
  runtime::launch(audit_kernel, grid_of(waves, width), AuditParams{job, waves}, context);
}

void launch_quantize(const Quantizer& quantizer, runtime::Mailbox::Slot flaws,
                     const LaunchContext& context) {
  const runtime::Grid grid = grid_of(std::min<std::int64_t>(quantizer.rows.count, max_waves),
                                     runtime::wave_width(context.device));
  if (flaws.largest != nullptr) {
    runtime::launch(quantize_kernel, grid, QuantizeParams{quantizer, flaws, true}, context);
  }
  runtime::launch(quantize_kernel, grid, QuantizeParams{quantizer, flaws, false}, context);
}

std::vector<EntryPoint> forward_entry_points() {
  return {entry_point("embedding_pool_plain", pool_kernel<PoolForm::plain>),
          entry_point("embedding_pool_short_bags", pool_kernel<PoolForm::short_bags>),
          entry_point("embedding_pool", pool_kernel<PoolForm::full>),
          entry_point("embedding_copy", copy_kernel),
          entry_point("embedding_max", max_kernel),
          entry_point("embedding_audit", audit_kernel),
          entry_point("embedding_quantize", quantize_kernel)};
}

}  // namespace tilewright::embedding
