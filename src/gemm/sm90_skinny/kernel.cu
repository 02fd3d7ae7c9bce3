// Few tokens on Hopper. A block multiplies all the tokens (A) by `tile_n` columns of the weight
// (B), over its share of K. The weight is the left operand of `wgmma`, whose other side comes in
// steps of 8, so few tokens need little padding.
//
//   weight producer --TMA--+                     +--> consumer warpgroup --+    the blocks
//                          +--> pipeline stages -+                         +--> trade partial sums
//   token producer  --TMA--+                     +--> consumer warpgroup --+    and store D
//
// The weight has a producer of its own, since only it may be asked for before the previous kernel
// has ended.
//
// An instance is for one format, one size of type and one tile of tokens. The tile's width and
// depth and the split are arguments, so a few kernels fill the SMs evenly for any N. The 16-bit
// types and the majors differ only in a short mainloop, so those are branches.
#include "gemm/sm90_skinny/kernel.hpp"

#include <algorithm>
#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/all.hpp"
#include "gemm/epilogue/fragment_store.cuh"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/mainloop/pipeline.cuh"
#include "gemm/mainloop/warpgroup_mma.cuh"
#include "ptx/cluster.cuh"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"
#include "ptx/tma.cuh"

namespace tilewright::sm90_skinny {
namespace {

static_assert(group_n == ptx::wgmma_m && max_tile_n / fragment_n <= Pipeline::max_stages);

/// The inputs of a `Stage`.
constexpr int weight_input = 0;
constexpr int token_input = 1;

/// What all of a block's roles know.
template <class Scheduler>
struct Block {
  [[nodiscard]] __device__ Stage first_stage() const { return {params.layout, shared}; }
  [[nodiscard]] __device__ int split() const { return params.scheduler.split().value(); }

  [[nodiscard]] __device__ ptx::Barrier partials_landed(int strip) const {
    return Stage::barrier(shared, Stage::first_free_row, strip);
  }
  [[nodiscard]] __device__ ptx::Barrier previous_kernel_ended() const {
    return Stage::barrier(shared, Stage::first_free_row + 1);
  }

  // Nobody may write to a reduction buffer before its block has set up, or while it still holds
  // stages. Every thread calls the first of these after the set-up, and the second when it is done
  // with the pipeline.

  __device__ void offer_reduction_buffer() const {
    if (split() > 1 && !params.layout.reduction_reuses_stages()) ptx::cluster_arrive();
  }

  __device__ void wait_for_reduction_buffers() const {
    if (split() > 1) {
      if (params.layout.reduction_reuses_stages()) ptx::cluster_arrive();
      ptx::cluster_wait();
    } else if (params.layout.reduction_reuses_stages()) {
      ptx::sync_block();
    }
  }

  const Params<Scheduler>& params;
  std::uint32_t shared;
  Work work;
};

/// Run by the first warpgroup. Gets memory moving half a microsecond before TMA can.
template <class F, DType stored>
__device__ void prefetch_head(const auto& block) {
  constexpr int line = slab_bytes / sizeof(Bits);
  const auto& [params, shared, work] = block;
  const Window window =
      with_major<reach_of(F::is_packed, f16)>(params.weight_major, [&]<class B>(B) {
        return F::template window<stored, B::value>(block.params.weight, block.work.place.batch,
                                                    block.work.place.col,
                                                    block.work.first_step * block.params.tile_k);
      });
  const int shift = params.pacing.head_shift;
  const int lines = min(params.pacing.head_rows, window.rows) << shift;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < lines; i += ptx::warpgroup_size) {
    const int offset = (i & ((1 << shift) - 1)) * line;
    if (offset < window.width) ptx::prefetch_line(window.at(i >> shift, offset));
  }
}

/// Run by one thread of each warp: barriers can only be set up one at a time.
__device__ void set_up(const auto& block, int warp, int consumer_warps) {
  const Stage first = block.first_stage();
  const int stages = block.params.layout.stages;
  if (warp < consumer_warps) {
#pragma unroll 1
    for (int i = warp; i < stages; i += consumer_warps) first.empty(i).init(consumer_warps);
    block.partials_landed(warp).init(1);
    if (warp == 3) block.previous_kernel_ended().init(1);
  } else {
    const int input = warp - consumer_warps;
    ptx::prefetch_tensor_map(input == weight_input ? block.params.weight_map
                                                   : block.params.token_map);
#pragma unroll 1
    for (int i = 0; i < stages; ++i) first.full(input, i).init(1);
  }
  ptx::fence_barrier_init();
}

/// Holds when the count of cycles wraps, too.
__device__ bool has_come(std::uint32_t cycle) {
  return static_cast<int>(ptx::cycle_count() - cycle) >= 0;
}

/// Run by one thread. pacing.hpp gives the reasons for its timing.
__device__ void weight_producer(const auto& block) {
  const auto& params = block.params;
  const Work& work = block.work;
  const Pacing& pacing = params.pacing;
  const Boxes& boxes = params.weight_boxes;
  const ptx::Coord origin = boxes.first(work.place.batch, work.place.col, work.first_step);
  const auto for_each_box = [&](int step, auto visit) {
    ptx::Coord at{origin.x + step * boxes.per_step.x, origin.y + step * boxes.per_step.y, origin.z};
    int offset = 0;
#pragma unroll 1
    do {
      visit(at, offset);
      at.x += boxes.next.x;
      at.y += boxes.next.y;
      offset += boxes.stride;
    } while (offset < params.layout.weight_bytes);
  };
  Stage stage = block.first_stage();
  const auto load = [&](int step) {
    const ptx::Barrier full = stage.full(weight_input);
    full.arrive_expecting(params.layout.weight_bytes);
    for_each_box(step, [&](ptx::Coord at, int offset) {
      ptx::tma_load(params.weight_map, at, stage.data() + offset, full, ptx::Eviction::first);
    });
    stage.advance();
  };
  // Gives up, and returns false, when the previous kernel ends.
  const auto spin_until = [&](auto is_time) {
    while (!block.previous_kernel_ended().has_passed(0)) {
      if (is_time()) return true;
    }
    return false;
  };

  // While the previous kernel runs, load a constant weight into the stages...
  int step = 0;
#pragma unroll 1
  for (; step < min(pacing.early_steps, work.steps); ++step) {
    if (step >= pacing.early_window) {
      const auto oldest = block.first_stage().full(weight_input, step - pacing.early_window);
      spin_until([&] { return oldest.has_passed(0); });
    }
    load(step);
  }
  // ...and prefetch more into L2. That does not report when it lands, so the clock sets the pace.
  const int end = min(step + pacing.prefetch_steps, work.steps);
  std::uint32_t due = ptx::cycle_count();
#pragma unroll 1
  for (int ahead = step; ahead < end; ++ahead, due += pacing.prefetch_interval) {
    if (!spin_until([&] { return has_come(due); })) break;
    for_each_box(ahead, [&](ptx::Coord at, int) { ptx::tma_prefetch(params.weight_map, at); });
  }

  ptx::pdl_wait();
  const std::uint32_t deadline = ptx::cycle_count() + pacing.trigger_cycles;
#pragma unroll 1
  for (; step < work.steps; ++step) {
    if (step >= pacing.trigger_step || has_come(deadline)) ptx::pdl_trigger();
    stage.wait_until_empty();
    load(step);
  }
  ptx::pdl_trigger();
}

/// Run by one thread.
template <DType stored, int tile_m>
__device__ void token_producer(const auto& block) {
  constexpr int panel_m = std::min(tile_m, +panel_rows);
  const auto& [params, shared, work] = block;
  const bool is_k_major = params.token_major == Major::k;
  const int batch = params.tokens_are_batched ? work.place.batch : 0;
  Stage stage = block.first_stage();
  int k = work.first_step * params.tile_k;
  ptx::pdl_wait();
  block.previous_kernel_ended().arrive();
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, stage.advance()) {
    if (step >= params.layout.stages) stage.wait_until_empty();
    const ptx::Barrier full = stage.full(token_input);
    full.arrive_expecting(params.token_bytes);
    std::uint32_t slab = stage.data() + params.layout.token_offset;
    const int end = k + params.tile_k;
#pragma unroll 1
    do {
      ptx::tma_load(params.token_map, {is_k_major ? k : 0, is_k_major ? 0 : k, batch}, slab, full,
                    ptx::Eviction::normal);
      // M-major, a box is at most a swizzled line wide.
      if (tile_m > panel_m && !is_k_major) {
        ptx::tma_load(params.token_map, {panel_m, k, batch}, slab + panel_m * slab_bytes, full,
                      ptx::Eviction::normal);
      }
      slab += tile_m * slab_bytes;
      k += slab_k(stored);
    } while (k != end);
  }
}

/// `slabs`, in each stage, is a constant if the weight passes through registers.
template <class F, class Math, Major token_major, Major weight_major, int tile_m>
__device__ __forceinline__ auto mainloop(const auto& block, int warp, auto slabs) {
  constexpr int panel_m = token_major == Major::k ? tile_m : std::min(tile_m, +panel_rows);
  using Tokens = ptx::SharedTile<token_major, token_major == Major::k ? slab_bytes : 2 * panel_m,
                                 panel_m * slab_bytes>;
  const auto& [params, shared, work] = block;
  constexpr bool transposes_bytes = Math::dtype == e4m3 && weight_major == Major::mn;
  // The weight's fragments take registers from the promotion.
  constexpr int promoted = transposes_bytes && tile_m >= 64 ? tile_m / 2 : tile_m;
  WarpgroupMma<Math::dtype, Math::accumulate, tile_m, promoted> mma;
  mma.clear();
  Stage stage = block.first_stage();
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, stage.advance()) {
    stage.wait_until_full(weight_input);
    const auto weight = F::template read_slabs<Math::dtype, weight_major>(
        stage.data(), warp, params.tile_n, slabs, params.weight_boxes);
    Tokens tokens(stage.data() + params.layout.token_offset);
    stage.wait_until_full(token_input);
    int slab = 0;
    constexpr int unrolled = F::is_packed ? 4 : 1;
#pragma unroll unrolled
    do {
      if constexpr (!decltype(mma)::promotes) {
        mma.add(weight(slab), tokens, /*is_first=*/false);
      } else if constexpr (F::format.sparsity == 1) {
        mma.add_and_promote(weight(slab), tokens, [] {});
      } else {
        // After each 128 products, as in the tiled kernel.
        const int index = step * slabs + slab;
        mma.add(weight(slab), tokens, /*is_first=*/index % 2 == 0);
        mma.wait();
        if (index % 2 == 1 || index + 1 == work.steps * slabs) mma.promote();
      }
      tokens = tokens.plus_bytes(tile_m * slab_bytes);
    } while (++slab < slabs);
    // The stage goes back only when its reads have finished, and as soon as they have.
    if constexpr (!decltype(mma)::promotes) mma.wait();
    if (ptx::lane_index() == 0) stage.empty().arrive();
  }
  auto accumulators = mma.accumulators().widened();
  if constexpr (transposes_bytes) TransposedBytes::sort(accumulators);
  return accumulators;
}

/// Run by each warp of the warpgroups, for its strip of D.
template <class F, DType stored, int tile_m>
__device__ void consumer(const auto& block, int warp) {
  // The same, but not known to be uniform: the uniform datapath is slow to branch on.
  const int strip = static_cast<int>(threadIdx.x / ptx::warp_size);
  const auto& params = block.params;
  const TilePlace& place = block.work.place;
  const int part = block.work.slot;
  const int split = block.split();

  // All that can be is worked out now, while there is nothing else to do.
  const int col = place.col + strip * fragment_n;
  const int end_col = min(place.col + params.tile_n, static_cast<int>(params.epilogue.n));
  const int fragments = ptx::pinned(col < end_col ? params.fragments : 0);
  const Deal deal(strip, params.fragments, part, params.scheduler.split());
  const std::uint32_t buffer =
      block.shared + params.layout.reduction_offset + ptx::lane_index() * sizeof(float4);
  std::uint32_t outgoing = ptx::pinned(buffer + deal.first_outgoing_slot * fragment_bytes);
  std::uint32_t incoming = ptx::pinned(buffer + deal.first_incoming_slot * fragment_bytes);
  int owner = ptx::pinned(deal.first_owner);
  const int first_owned = ptx::pinned(deal.first_owned);
  const ptx::Barrier landed = block.partials_landed(strip);
  if (ptx::lane_index() == 0) {
    landed.arrive_expecting(fragments == 0 ? 0 : deal.owned * (split - 1) * fragment_bytes);
  }
  ptx::pdl_wait();
  // fp8's second set of accumulators leaves few registers for C.
  constexpr int c_depth = std::min(tile_m / fragment_m, stored != e4m3 ? 4 : tile_m < 64 ? 2 : 0);
  FragmentStore<prefetches_scales(stored) ? tile_m : 0, c_depth> store(
      params.epilogue, params.store_mode, place.batch, col, end_col,
      {first_owned, fragments, split});

  const auto accumulators =
      with_arithmetic<stored>(params.dtype, params.accumulate, [&]<class Math>(Math) {
        // Few tokens cost little to repack, so with a packed weight they are K-major too.
        return with_major<reach_of(F::is_packed, stored)>(params.token_major, [&]<class A>(A) {
          return with_major<reach_of(F::is_packed, f16)>(params.weight_major, [&]<class B>(B) {
            const auto run = [&](auto slabs) {
              return mainloop<F, Math, A::value, B::value, tile_m>(block, warp, slabs);
            };
            if constexpr (F::is_packed) {
              constexpr int most = max_slabs(tile_m, stored, F::format);
              return with_constant<most, std::max(most / 2, 1), 1>(params.layout.slabs, run);
            } else {
              return run(params.layout.slabs);
            }
          });
        });
      });

  // Split-K within the cluster: each fragment goes to its owner's distributed shared memory.
  block.wait_for_reduction_buffers();
#pragma unroll
  for (int i = 0; i < tile_m / fragment_m; ++i) {
    const float4 partial = accumulators.fragment(i);
    ptx::send_if(i < fragments && owner != part, owner, outgoing, partial, landed);
    if (i < fragments && owner == part) ptx::store_shared(outgoing, partial);
    if (++owner == split) {
      owner = 0;
      outgoing += split * fragment_bytes;
    }
  }
  landed.wait(0);
  store.store([&](DType accumulate) {
    const std::uint32_t end = incoming + split * fragment_bytes;
    float4 total = ptx::load_shared(incoming);
#pragma unroll 1
    while ((incoming += fragment_bytes) != end) {
      total =
          add_partials(total, ptx::load_shared(incoming), size_of(stored) == 2 ? accumulate : f32);
    }
    return total;
  });
}

template <class Scheduler, class F, DType stored, int tile_m>
__global__ void __launch_bounds__(threads_of(max_tile_n_of(tile_m, stored, F::is_packed)), 2)
    skinny_tma_kernel(const __grid_constant__ Params<Scheduler> params) {
  extern __shared__ __align__(1024) std::byte memory[];
  const Block<Scheduler> block{params, ptx::uniform(ptx::shared_address(memory)),
                               params.scheduler.work_of(static_cast<int>(blockIdx.x))};
  if (threadIdx.x < ptx::warpgroup_size) prefetch_head<F, stored>(block);

  const int warp = ptx::warp_index();
  const int consumer_warps = static_cast<int>(blockDim.x / ptx::warp_size) - producer_warps;
  if (ptx::elect_one()) set_up(block, warp, consumer_warps);
  __syncthreads();
  block.offer_reduction_buffer();
  if (warp < consumer_warps) return consumer<F, stored, tile_m>(block, warp);

  if (ptx::elect_one()) {
    if (warp == consumer_warps + weight_input) {
      weight_producer(block);
    } else {
      token_producer<stored, tile_m>(block);
    }
  }
  __syncwarp();
  block.wait_for_reduction_buffers();
}

}  // namespace

template <class Scheduler>
runtime::Kernel<Params<Scheduler>> kernel_for(const Descriptor& weight, int tile_m) {
  runtime::Kernel<Params<Scheduler>> kernel = nullptr;
  with_format(*weight.format, [&]<class F>(F) {
    with_constant<e4m3, f16>(weight.dtype, [&]<class Stored>(Stored) {
      if constexpr (takes(F::format, Stored::value)) {
        constexpr int most = max_tile_m_of(Stored::value, F::is_packed);
        with_constant<8, 16, 32, 64, most>(tile_m, [&]<class Tile>(Tile) {
          kernel = skinny_tma_kernel<Scheduler, F, Stored::value, Tile::value>;
        });
      }
    });
  });
  return kernel;
}

template runtime::Kernel<Params<SplitScheduler>> kernel_for(const Descriptor&, int);

}  // namespace tilewright::sm90_skinny
