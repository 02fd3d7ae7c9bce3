// A block multiplies all the tokens by `tile_n` columns of the weight, over its share of K. One
// warp streams the weight through a ring in shared memory, another the tokens, and a warpgroup for
// each 64 columns multiplies them. The blocks of a cluster then trade partial sums and write D.
//
// Only the types, the token tile and the layouts are compiled in. The tile's width and depth and
// the split are arguments, so a few kernels serve enough shapes to fill the SMs evenly.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gemm/skinny/fragment_writer.cuh"
#include "gemm/skinny/tma_params.hpp"
#include "gemm/skinny/tma_ring.cuh"
#include "gemm/skinny/tma_variant.hpp"
#include "gemm/sparse/brick_map.hpp"
#include "gemm/sparse/wgmma_brick.cuh"
#include "gpu/ptx/cluster.cuh"
#include "gpu/ptx/memory.cuh"
#include "gpu/ptx/overlap.cuh"
#include "gpu/ptx/tma.cuh"
#include "gpu/ptx/warp.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace tilewright::skinny::tma {

/// Windows and `wgmma`'s tiles count 16 bits, whatever the type.
constexpr int line_units = line_bytes / sizeof(Bits);

static_assert(group_n == ptx::wgmma_m);

template <class Variant>
class Block {
 public:
  static constexpr bool is_fp8 = Variant::dtype == e4m3;
  static constexpr int line = line_of(Variant::dtype);
  static constexpr bool is_sparse = Variant::weight_major == Major::packed;
  static constexpr int brick_bytes = sparse::Brick(Variant::dtype).bytes();
  static constexpr bool weight_along_k = Variant::weight_major == Major::k;
  static constexpr bool tokens_along_k = Variant::token_major == Major::k;
  static constexpr int token_slab_bytes = Variant::tile_m * line_bytes;
  /// Across K, a slab of tokens is a row of panels, each at most a line wide and one box.
  static constexpr int panel_m =
      tokens_along_k ? Variant::tile_m : std::min(Variant::tile_m, +line);
  static constexpr int panel_bytes = panel_m * line_bytes;
  using Sums = ptx::Sums<Variant::accumulate, Variant::tile_m>;
  using Writer = FragmentWriter<Variant::output, is_fp8 ? Variant::tile_m : 0>;

  __device__ Block(const Params& params, std::uint32_t shared)
      : params_(params),
        shared_(shared),
        work_(params.schedule.work_of(static_cast<int>(blockIdx.x))),
        first_col_(work_.tile * params.tile_n),
        first_k_(work_.first_step * params.tile_k) {}

  /// Run by the first warpgroup. Gets memory moving half a microsecond before TMA can.
  __device__ void prefetch_head() const {
    const Input& weight = params_.weight;
    const Window window = is_sparse ? weight.window<Major::k>(0, first_col_ / sparse::Brick::rows,
                                                              first_k_ / line * (brick_bytes / 2))
                                    : weight.window<Variant::weight_major>(
                                          work_.batch, first_col_, first_k_ / (line / line_units));
    const int shift = params_.pacing.head_shift;
    const int lines = min(params_.pacing.head_rows, window.rows) << shift;
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < lines; i += ptx::warpgroup_size) {
      const int offset = (i & ((1 << shift) - 1)) * line_units;
      if (offset < window.width) ptx::prefetch_line(window.at(i >> shift, offset));
    }
  }

  /// Run by one thread of each warp: barriers can only be set up one at a time.
  __device__ void set_up(int warp, int multipliers) const {
    const auto init_stages = [&](Signal signal, int first, int step, int arrivals) {
#pragma unroll 1
      for (int i = first; i < params_.layout.stages; i += step)
        barrier(shared_, signal, i).init(arrivals);
    };
    if (warp < multipliers) {
      init_stages(Signal::stage_consumed, warp, multipliers, multipliers);
      barrier(shared_, Signal::partials_landed, warp).init(1);
      if (warp == 3) barrier(shared_, Signal::previous_kernel_ended).init(1);
    } else if (warp == multipliers) {
      ptx::prefetch_tensor_map(params_.weight_map);
      init_stages(Signal::weight_landed, 0, 1, 1);
    } else {
      ptx::prefetch_tensor_map(params_.token_map);
      init_stages(Signal::tokens_landed, 0, 1, 1);
    }
    ptx::publish_barriers();
  }

  // Nobody may write to an inbox before its block has set up, or while it is still the ring. Every
  // thread calls the first of these after the set-up, and the second when it is done with the ring.

  __device__ void offer_inbox() const {
    if (is_clustered() && !params_.layout.inbox_reuses_ring()) ptx::cluster_arrive();
  }

  __device__ void wait_for_inboxes() const {
    if (is_clustered()) {
      if (params_.layout.inbox_reuses_ring()) ptx::cluster_arrive();
      ptx::cluster_wait();
    } else if (params_.layout.inbox_reuses_ring()) {
      ptx::sync_block();
    }
  }

  /// Run by one thread. tma_pacing.hpp gives the reasons for its timing.
  __device__ void load_weight() const {
    const Pacing& pacing = params_.pacing;
    Stage stage(params_.layout, shared_);
    const auto load = [&](int step) {
      const ptx::Barrier landed = stage.on(Signal::weight_landed);
      landed.arrive_expecting(params_.layout.weight_bytes);
      for_each_weight_box(step, [&](ptx::Corner corner, int offset) {
        ptx::copy_box(params_.weight_map, corner, stage.weight() + offset, landed,
                      ptx::Eviction::first);
      });
      stage.advance();
    };

    int step = 0;
#pragma unroll 1
    for (; step < min(pacing.early_steps, work_.steps); ++step) {
      if (step >= pacing.early_window) {
        const ptx::Barrier oldest =
            barrier(shared_, Signal::weight_landed, step - pacing.early_window);
        idle_until([&] { return oldest.has_passed(0); });
      }
      load(step);
    }
    prefetch_weight(step);

    ptx::wait_for_previous_kernel();
    const std::uint32_t deadline = ptx::cycle_count() + pacing.release_cycles;
#pragma unroll 1
    for (; step < work_.steps; ++step) {
      if (step >= pacing.release_step || has_come(deadline)) ptx::release_next_kernel();
      stage.wait_until_free();
      load(step);
    }
    ptx::release_next_kernel();
  }

  /// Run by one thread.
  __device__ void load_tokens() const {
    const int batch = params_.tokens_are_batched ? work_.batch : 0;
    Stage stage(params_.layout, shared_);
    int k = first_k_;
    ptx::wait_for_previous_kernel();
    barrier(shared_, Signal::previous_kernel_ended).arrive();
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step, stage.advance()) {
      if (step >= params_.layout.stages) stage.wait_until_free();
      const ptx::Barrier landed = stage.on(Signal::tokens_landed);
      landed.arrive_expecting(params_.token_bytes);
      std::uint32_t panel = stage.tokens();
      const int end = k + params_.tile_k;
#pragma unroll 1
      do {
#pragma unroll
        for (int m = 0; m < Variant::tile_m; m += panel_m, panel += panel_bytes) {
          const auto corner = tokens_along_k ? ptx::Corner{k, m, batch} : ptx::Corner{m, k, batch};
          ptx::copy_box(params_.token_map, corner, panel, landed, ptx::Eviction::normal);
        }
        k += line;
      } while (k != end);
    }
  }

  /// Run by each warp of the warpgroups, for its strip of D.
  __device__ void compute(int strip) const {
    // All that can be is worked out now, while there is nothing else to do.
    const int split = params_.schedule.split().value();
    const int col = first_col_ + strip * fragment_n;
    const int end_col = min(first_col_ + params_.tile_n, static_cast<int>(params_.epilogue.n));
    const int fragments = ptx::pinned(col < end_col ? params_.fragments : 0);
    const FragmentDeal deal(strip, params_.fragments, work_.part, params_.schedule.split());
    const std::uint32_t inbox =
        shared_ + params_.layout.inbox_offset + ptx::lane_index() * sizeof(float4);
    std::uint32_t outgoing = ptx::pinned(inbox + deal.first_outgoing_slot * fragment_bytes);
    std::uint32_t incoming = ptx::pinned(inbox + deal.first_incoming_slot * fragment_bytes);
    int owner = ptx::pinned(deal.first_owner);
    const int first_owned = ptx::pinned(deal.first_owned);
    const ptx::Barrier landed = barrier(shared_, Signal::partials_landed, strip);
    if (ptx::lane_index() == 0) {
      landed.arrive_expecting(fragments == 0 ? 0 : deal.owned * (split - 1) * fragment_bytes);
    }
    ptx::wait_for_previous_kernel();
    const Writer writer(params_.epilogue, work_.batch, col, end_col);

    Sums sums = {};
    if constexpr (is_sparse) {
      constexpr int most = max_sparse_slabs(Variant::tile_m, Variant::dtype);
      with_constant<most, std::max(most / 2, 1), 1>(params_.layout.slabs, [&]<class Slabs>(Slabs) {
        multiply_bricks<Slabs::value>(strip, sums);
      });
    } else {
      multiply(strip / 4, sums);
    }
    wait_for_inboxes();

#pragma unroll
    for (int i = 0; i < Variant::tile_m / fragment_m; ++i) {
      const float4 partial = sums.fragment(i);
      if (i < fragments && owner != work_.part) ptx::send(owner, outgoing, partial, landed);
      if (i < fragments && owner == work_.part) ptx::store_shared(outgoing, partial);
      if (++owner == split) {
        owner = 0;
        outgoing += split * fragment_bytes;
      }
    }
    landed.wait(0);
    writer.store(first_owned, fragments, split, [&] {
      const std::uint32_t end = incoming + split * fragment_bytes;
      float4 total = ptx::load_shared(incoming);
#pragma unroll 1
      while ((incoming += fragment_bytes) != end) {
        total = add_partials(total, ptx::load_shared(incoming), Variant::accumulate);
      }
      return total;
    });
  }

 private:
  [[nodiscard]] __device__ bool is_clustered() const {
    return params_.schedule.split().value() > 1;
  }

  /// A box is one slab of all the tile's columns if the weight runs along K. Otherwise it is one
  /// warpgroup's columns, for the whole step. A packed weight's stage is one box.
  __device__ void for_each_weight_box(int step, auto visit) const {
    const int k = first_k_ + step * params_.tile_k;
    if constexpr (is_sparse) {
      const int first_line = k / line * (brick_bytes / sparse::line_bytes);
      visit(ptx::Corner{0, first_line, first_col_ / sparse::Brick::rows}, 0);
    } else {
      const int batch = params_.weight.batch_stride == 0 ? 0 : work_.batch;
      ptx::Corner corner =
          weight_along_k ? ptx::Corner{k, first_col_, batch} : ptx::Corner{first_col_, k, batch};
      int offset = 0;
#pragma unroll 1
      do {
        visit(corner, offset);
        corner.x += line;
        offset += params_.weight_box_bytes;
      } while (offset < params_.layout.weight_bytes);
    }
  }

  /// Holds when the count of cycles wraps, too.
  [[nodiscard]] static __device__ bool has_come(std::uint32_t cycle) {
    return static_cast<int>(ptx::cycle_count() - cycle) >= 0;
  }

  /// Spins until `is_time()`. Gives up, and returns false, when the previous kernel ends.
  __device__ bool idle_until(auto is_time) const {
    while (!barrier(shared_, Signal::previous_kernel_ended).has_passed(0)) {
      if (is_time()) return true;
    }
    return false;
  }

  /// A prefetch does not report when it lands, so the clock sets the pace.
  __device__ void prefetch_weight(int first_step) const {
    const int end = min(first_step + params_.pacing.prefetch_steps, work_.steps);
    std::uint32_t due = ptx::cycle_count();
#pragma unroll 1
    for (int step = first_step; step < end; ++step, due += params_.pacing.prefetch_interval) {
      if (!idle_until([&] { return has_come(due); })) return;
      for_each_weight_box(
          step, [&](ptx::Corner corner, int) { ptx::prefetch_box(params_.weight_map, corner); });
    }
  }

  /// Starts to multiply one slab, into `sums` if it `adds`, and otherwise in their place.
  static __device__ void start_slab(Sums& sums, auto weight, auto tokens, bool adds) {
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < line_units; k += ptx::wgmma_k) {
      ptx::wgmma<Variant::dtype>(sums, weight.at_k(k), tokens.at_k(k), adds || k > 0);
    }
    ptx::wgmma_commit();
  }

  __device__ void multiply(int group, Sums& sums) const {
    using WeightTile = ptx::SharedTile<Variant::weight_major, line_bytes>;
    constexpr int token_line_bytes = tokens_along_k ? line_bytes : panel_m * sizeof(Bits);
    using TokenTile =
        std::conditional_t<panel_m == Variant::tile_m,
                           ptx::SharedTile<Variant::token_major, token_line_bytes>,
                           ptx::SharedTile<Variant::token_major, token_line_bytes, panel_bytes>>;
    const int group_bytes = weight_along_k ? group_n * line_bytes : params_.weight_box_bytes;
    const int slab_bytes = weight_along_k ? params_.weight_box_bytes : line * line_bytes;
    [[maybe_unused]] Sums recent = {};
    Stage stage(params_.layout, shared_);
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step, stage.advance()) {
      WeightTile weight(stage.weight() + group * group_bytes);
      TokenTile tokens(stage.tokens());
      stage.wait_until_full();
      int slab = 0;
#pragma unroll 1
      do {
        if constexpr (is_fp8) {
          start_slab(recent, weight, tokens, false);
          ptx::wgmma_finish(recent);
          sums.promote(recent);
        } else {
          start_slab(sums, weight, tokens, true);
        }
        weight = weight.plus_bytes(slab_bytes);
        tokens = tokens.plus_bytes(token_slab_bytes);
      } while (++slab < params_.layout.slabs);
      // The stage goes back only when its reads have finished, and as soon as they have.
      if constexpr (!is_fp8) ptx::wgmma_finish(sums);
      if (ptx::lane_index() == 0) stage.on(Signal::stage_consumed).arrive();
    }
  }

  /// A stage's bricks go through registers, and can do so before its tokens have landed.
  template <int slabs>
  __device__ void multiply_bricks(int strip, Sums& sums) const {
    // A warp past the tile must still take part, with valid metadata.
    const int own_strip = strip * sparse::Brick::rows < params_.tile_n ? strip : 0;
    const sparse::BrickReader<Variant::dtype> reader(own_strip * slabs * brick_bytes);
    [[maybe_unused]] Sums recent = {};
    Stage stage(params_.layout, shared_);
#pragma unroll 1
    for (int step = 0; step < work_.steps; ++step, stage.advance()) {
      ptx::SparseQuarters weight[slabs * sparse::halves];
      stage.wait_for(Signal::weight_landed);
#pragma unroll
      for (int i = 0; i < slabs * sparse::halves; ++i) {
        weight[i] = reader.read(stage.weight() + i / 2 * brick_bytes, i % 2);
      }
      const ptx::SharedTile<Major::k, line_bytes> tokens(stage.tokens());
      stage.wait_for(Signal::tokens_landed);
      // fp8's sums are promoted after each slab, as in the wgmma kernel.
      Sums& target = is_fp8 ? recent : sums;
      constexpr int run = (is_fp8 ? 1 : slabs) * sparse::halves;
#pragma unroll
      for (int i = 0; i < slabs * sparse::halves; ++i) {
        if (i % run == 0) ptx::wgmma_fence();
        sparse::start_half<Variant::dtype>(
            target, weight[i], tokens.plus_bytes(i / 2 * token_slab_bytes), i % 2, !is_fp8);
        if ((i + 1) % run != 0) continue;
        ptx::wgmma_commit();
        ptx::wgmma_finish(target);
        if constexpr (is_fp8) sums.promote(recent);
      }
      if (ptx::lane_index() == 0) stage.on(Signal::stage_consumed).arrive();
    }
  }

  const Params& params_;
  std::uint32_t shared_;
  Work work_;
  int first_col_, first_k_;
};

template <class Variant>
constexpr int max_threads =
    threads_of(max_tile_n_of(Variant::tile_m, Variant::dtype, Block<Variant>::is_sparse));

template <class Variant>
__global__ void __launch_bounds__(max_threads<Variant>, 2)
    skinny_tma_kernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) std::byte memory[];
  const Block<Variant> block(params, ptx::uniform(ptx::shared_address(memory)));
  if (threadIdx.x < ptx::warpgroup_size) block.prefetch_head();

  const int warp = ptx::warp_index();
  const int multipliers = static_cast<int>(blockDim.x / ptx::warp_size) - loader_warps;
  if (ptx::elect_one()) block.set_up(warp, multipliers);
  __syncthreads();
  block.offer_inbox();
  if (warp < multipliers) return block.compute(warp);

  if (ptx::elect_one()) {
    if (warp == multipliers) {
      block.load_weight();
    } else {
      block.load_tokens();
    }
  }
  __syncwarp();
  block.wait_for_inboxes();
}

template <bool is_sparse>
runtime::Kernel<Params> kernel_for(const Config& config, const Problem& problem) {
  return with_variant<is_sparse>(config.tile_m, problem, []<class Variant>(Variant) {
    return runtime::Kernel<Params>(skinny_tma_kernel<Variant>);
  });
}

}  // namespace tilewright::skinny::tma
