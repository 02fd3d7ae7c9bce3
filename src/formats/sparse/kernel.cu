// Where it can, a block takes a strip, whose checksum then needs no memory that would first have
// to be cleared. Otherwise a block takes a tile.
#include <algorithm>
#include <cstdint>

#include "core/message.hpp"
#include "formats/sparse/passes.hpp"
#include "formats/sparse/run.hpp"
#include "ptx/pdl.cuh"
#include "ptx/warp.cuh"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"
#include "runtime/mailbox.hpp"

namespace tilewright::sparse {
namespace {

using ptx::warp_size;
static_assert(brick_lanes == warp_size);

/// Two such blocks keep 64 KB of loads in flight on an SM.
constexpr int max_warps = 16;

struct Params {
  Job job;
  runtime::Mailbox::Slot faults;
  Tiles tiles = job.tiles();
};

__device__ std::uint64_t sum_over_warp(std::uint64_t value) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

__device__ std::uint64_t sum_over_block(std::uint64_t value) {
  __shared__ std::uint64_t warp_sums[max_warps];
  value = sum_over_warp(value);
  __syncthreads();  // The last strip's sums have been read.
  if (ptx::lane_index() == 0) warp_sums[threadIdx.x / warp_size] = value;
  __syncthreads();
  const bool has_warp = ptx::lane_index() < static_cast<int>(blockDim.x / warp_size);
  return sum_over_warp(has_warp ? warp_sums[ptx::lane_index()] : 0);
}

/// Only `pack` follows the check, and so may move in early. A caller's kernel may not.
template <Pass pass>
__device__ void take_turn() {
  ptx::pdl_wait();
  if constexpr (pass == Pass::check) ptx::pdl_trigger();
}

template <Pass pass, DType dtype>
__global__ void __launch_bounds__(max_warps* warp_size, 2)
    strip_kernel(const __grid_constant__ Params params) {
  const Job& job = params.job;
  const Bricks& bricks = job.sections.bricks;
  const int warps = static_cast<int>(blockDim.x / warp_size);

  take_turn<pass>();
  if constexpr (pass == Pass::pack) {
    if (params.faults.has_mail()) return;  // From the check, which spares a trip to the host.
    if (blockIdx.x == 0 && threadIdx.x == 0) write(job.stored, job.header);
  }
  for (std::int64_t strip = blockIdx.x; strip < bricks.strips; strip += gridDim.x) {
    Tally tally;
    for (std::int64_t brick = threadIdx.x / warp_size; brick < bricks.depth; brick += warps) {
      const Place<dtype> place{strip, brick, ptx::lane_index()};
      run_lane<pass>(job, job.source, job.target, place, tally);
    }
    if constexpr (sums_strips(pass)) {
      tally.checksum = sum_over_block(tally.checksum);
      if (threadIdx.x == 0) close_strip<pass>(job, strip, tally);
    }
    if (tally.fault != Fault::none) params.faults.post(tally.fault);
  }
}

/// Between the check and a packing by tiles. The check cannot do this, as it may yet fail.
__global__ void __launch_bounds__(tile_threads) open_kernel(const __grid_constant__ Params params) {
  ptx::pdl_trigger();
  ptx::pdl_wait();
  if (!params.faults.has_mail()) open_storage(params.job, threadIdx.x, tile_threads);
}

template <Pass pass, DType dtype>
__global__ void __launch_bounds__(tile_threads, 4)
    tile_kernel(const __grid_constant__ Params params) {
  __shared__ StageMemory<pass> memory;
  const Tiles& tiles = params.tiles;
  const unsigned brick = threadIdx.x / warp_size;

  take_turn<pass>();
  const bool is_refused = pass == Pass::pack && params.faults.has_mail();
  // The loop turns once, unless there are more tiles than a grid can have blocks.
#pragma unroll 1
  for (std::int64_t turn = blockIdx.x; turn < tiles.count(); turn += gridDim.x) {
    // Packing starts with what the check has just left in the L2 cache.
    const std::uint64_t index = pass == Pass::pack ? tiles.count() - 1 - turn : turn;
    const TileWork<pass, dtype> work(
        params.job, tiles.at<dtype>(index / tiles.per_band, index % tiles.per_band), memory);
    work.fill(threadIdx.x);
    __syncthreads();
    if (work.has(brick) && !is_refused) {
      Tally tally;
      work.run(brick, ptx::lane_index(), tally);
      if constexpr (pass == Pass::pack) {
        const std::uint64_t sum = sum_over_warp(tally.checksum);
        if (ptx::lane_index() == 0) atomicAdd(&work.checksum(brick), sum);
      }
      if (tally.fault != Fault::none) params.faults.post(tally.fault);
    }
    __syncthreads();
    work.drain(threadIdx.x);
  }
}

/// Tiles also spread a few long strips over the GPU, unless they must be summed with nowhere to
/// write.
bool takes_tiles(Pass pass, const Job& job, const GpuProperties& gpu) {
  const Bricks& bricks = job.sections.bricks;
  const bool is_flat = bricks.strips < gpu.sm_count && bricks.depth > 4 * max_warps;
  return job.is_staged(pass) || (is_flat && pass != Pass::verify);
}

runtime::Kernel<Params> kernel_for(Pass pass, DType dtype, bool by_tiles) {
  return with_constants(pass, dtype, [&](auto known_pass, auto known_type) {
    constexpr Pass its_pass = decltype(known_pass)::value;
    constexpr DType its_type = decltype(known_type)::value;
    if constexpr (its_pass != Pass::verify) {
      if (by_tiles) return runtime::Kernel<Params>{tile_kernel<its_pass, its_type>};
    }
    return runtime::Kernel<Params>{strip_kernel<its_pass, its_type>};
  });
}

runtime::Grid grid_for(const Job& job, bool by_tiles) {
  if (by_tiles) {
    return {.blocks = std::min(job.tiles().count(), runtime::max_blocks), .threads = tile_threads};
  }
  // An empty weight still has a header.
  const Bricks& bricks = job.sections.bricks;
  const auto warps = static_cast<int>(std::clamp<std::int64_t>(bricks.depth, 1, max_warps));
  return {.blocks = std::clamp<std::int64_t>(bricks.strips, 1, runtime::max_blocks),
          .threads = warps * warp_size};
}

void launch(Pass pass, const Params& params, const LaunchContext& context) {
  const Job& job = params.job;
  const bool by_tiles = takes_tiles(pass, job, *context.gpu);
  if (pass == Pass::pack && by_tiles) {
    runtime::launch(open_kernel, {.threads = tile_threads}, params, context);
  }
  runtime::launch(kernel_for(pass, job.dtype, by_tiles), grid_for(job, by_tiles), params, context);
}

}  // namespace

std::vector<EntryPoint> entry_points() {
  using enum Pass;
  std::vector<EntryPoint> all{
      {"pack_open", reinterpret_cast<const void*>(open_kernel), tile_threads}};
  for (const auto& [pass, name] : {std::pair(prune, "prune"),
                                   {check, "check"},
                                   {pack, "pack"},
                                   {unpack, "unpack"},
                                   {verify, "verify"}}) {
    for (const DType dtype : {e4m3, f16, f32}) {
      for (const bool by_tiles : {false, true}) {
        if ((dtype == f32 && pass != prune) || (by_tiles && pass == verify)) continue;
        all.push_back({concat(name, by_tiles ? "_tiles_" : "_strips_", 8 * size_of(dtype), "bit"),
                       reinterpret_cast<const void*>(kernel_for(pass, dtype, by_tiles)),
                       by_tiles ? tile_threads : max_warps * warp_size});
      }
    }
  }
  return all;
}

Fault::Rank run_on_gpu(std::initializer_list<Pass> passes, const Job& job,
                       const LaunchContext& context) {
  runtime::Mailbox mailbox(context.device, context.stream);
  for (const Pass pass : passes) launch(pass, Params{job, mailbox.slot()}, context);
  return mailbox.collect();
}

void launch(Pass pass, const Job& job, const LaunchContext& context) {
  launch(pass, Params{job}, context);
}

}  // namespace tilewright::sparse
