// Large tiles on Hopper: a persistent, warp-specialised kernel.
//
//   producer (A) --TMA--+                     +--> consumer warpgroup: rows 0 to 63   --> store
//                       +--> pipeline stages -+
//   producer (B) --TMA--+                     +--> consumer warpgroup: rows 64 to 127 --> store
//
// The producers run ahead into the next tile while the consumers store this one. The two blocks of
// a cluster each load half of the tile that they share, and multicast it.
//
// An instance is for one format of A, one size of type and one tile. The 16-bit types, their
// accumulators and the inputs' majors differ only in a short mainloop, so those are branches.
#include "gemm/sm90_tiled/kernel.hpp"

#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/all.hpp"
#include "gemm/epilogue/coalesced_store.cuh"
#include "gemm/epilogue/tma_store.cuh"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/mainloop/pipeline.cuh"
#include "gemm/mainloop/warpgroup_mma.cuh"
#include "ptx/cluster.cuh"
#include "ptx/pdl.cuh"

namespace tilewright::sm90_tiled {
namespace {

/// What all of a block's roles know.
template <class Scheduler>
struct Block {
  __device__ Block(const Params<Scheduler>& given, std::uint32_t memory, Tile tile)
      : params(given),
        shared(memory),
        cluster(given.cluster()),
        rank(static_cast<int>(blockIdx.x) & (cluster - 1)),
        first_row(given.cluster_m > 1 ? rank * tile.m : 0),
        first_col(given.cluster_n > 1 ? rank * tile.n : 0) {}

  [[nodiscard]] __device__ auto begin() const {
    const int worker = static_cast<int>(blockIdx.x) >> (cluster - 1);
    return params.scheduler.begin(params.workers.first_job(worker), params.workers.count());
  }

  /// This block's part of its cluster's next tile, if there is one.
  __device__ bool next(auto& cursor, Work& work) const {
    if (!params.scheduler.next(cursor, work)) return false;
    work.place.row += first_row;
    work.place.col += first_col;
    return true;
  }

  const Params<Scheduler>& params;
  std::uint32_t shared;
  int cluster, rank;
  int first_row, first_col;  ///< Its corner within its cluster's tile.
};

/// Run by one thread of each of the first three warps: barriers can only be set up one at a time.
__device__ void set_up(const auto& block, int warp, int consumer_warps) {
  const auto& params = block.params;
  if (warp == 2) {
    ptx::prefetch_tensor_map(params.maps[first_map_of(false)]);
    ptx::prefetch_tensor_map(params.maps[first_map_of(true)]);
    if (const int second = params.feeds[0][0].map_step)
      ptx::prefetch_tensor_map(params.maps[second]);
    if (params.stores_by_tma) ptx::prefetch_tensor_map(params.d_map);
    return;
  }
  const Stage first(params.layout, block.shared);
#pragma unroll 1
  for (int i = 0; i < params.layout.stages; ++i) {
    if (warp == 0) first.full(0, i).init(2);
    // Each block's copies land in both, so it hears from the consumers of both.
    if (warp == 1) first.empty(i).init(consumer_warps * block.cluster);
  }
  ptx::fence_barrier_init();
}

/// Run by one thread for A, and one for B: one alone could not keep up with a narrow tile.
__device__ void producer(const auto& block, bool is_b) {
  const auto& params = block.params;
  const Feed& feed = params.feeds[is_b ? 1 : 0][block.rank];
  const Boxes& boxes = feed.boxes;
  const auto eviction = feed.is_read_once ? ptx::Eviction::first : ptx::Eviction::normal;
  Stage stage(params.layout, block.shared);
  bool has_waited = feed.is_constant;
  Work work;
  for (auto cursor = block.begin(); block.next(cursor, work);) {
    const int first = is_b ? work.place.col : work.place.row;
    const Fetch fetch = feed.edge.fetch(first, block.rank, boxes.count);
    const CUtensorMap* map = &params.maps[first_map_of(is_b) + (fetch.is_short ? 1 : 0)];
    ptx::Coord at = boxes.first(work.place.batch, first, work.first_step);
    if (!has_waited) {
      if (fetch.boxes > 0) ptx::tma_prefetch(*map, at);  // More would only delay the loads.
      ptx::pdl_wait();
      ptx::pdl_trigger();
      has_waited = true;
    }
    // A narrow tile leaves only some 200 cycles a step, so the choices are made outside the loop.
    with_constant<false, true>(feed.edge.sharers > 1, [&]<class Multicasts>(Multicasts) {
      with_constant<false, true>(fetch.boxes == 1, [&]<class IsOneBox>(IsOneBox) {
        const auto load = Multicasts::value ? ptx::tma_load_multicast : ptx::tma_load;
        int steps = work.steps;
#pragma unroll 1
        do {
          stage.wait_until_empty();
          stage.full().arrive_expecting(fetch.bytes);
#pragma unroll 1
          for (int i = 0; i < (IsOneBox::value ? 1 : fetch.boxes); ++i) {
            load(map[i * feed.map_step], {at.x + i * boxes.next.x, at.y + i * boxes.next.y, at.z},
                 stage.data() + boxes.offset + i * boxes.stride, stage.full(), eviction);
          }
          at.x += boxes.per_step.x;
          at.y += boxes.per_step.y;
          stage.advance();
        } while (--steps != 0);
      });
    });
  }
  // The block must outlast its partner's arrivals on its barriers.
  if (block.cluster == 1) return;
#pragma unroll 1
  for (int i = 0; i < params.layout.stages; ++i, stage.advance()) stage.wait_until_empty();
}

/// A consumer warp's strip of one tile. `is_inside` says that it has some of A, not just stale
/// rows.
template <class F, class Math, Major a_major, Major b_major, Tile tile>
__device__ __forceinline__ void mainloop(ptx::Accumulators<f32, tile.n>& result, Stage& stage,
                                         int steps, int warp, bool is_inside, int cluster) {
  using Mma = WarpgroupMma<Math::dtype, Math::accumulate, tile.n>;
  using B = ptx::SharedTile<b_major, slab_bytes, panel_rows * slab_bytes>;
  constexpr int b_offset = a_bytes(F::format, Math::dtype, tile.m);
  // Steps in flight. Two of a format that passes wholly through registers would not fit there.
  constexpr int lag = Mma::promotes || !F::is_read_in_place ? 0 : 1;
  const auto release = [&](ptx::Barrier empty) {
    if (ptx::lane_index() < cluster) ptx::arrive_in_block(ptx::lane_index(), empty);
  };

  // Left undefined, f16 accumulators would hold their registers all through the kernel.
  Mma mma(/*zeroes=*/Math::accumulate == f16);
  ptx::Barrier previous = stage.empty();
  int step = 0;
  const auto take_step = [&] {
    stage.wait_until_full();
    const auto a =
        F::template read_in_place<Math::dtype, a_major, tile.m>(stage.data(), warp, is_inside);
    // With a lag, each step starts before the last has finished, so the tensor cores never drain.
    mma.add(a, B(stage.data() + b_offset), step == 0, [&] {
      if constexpr (!Mma::promotes) ptx::wgmma_wait<lag>();
      if (step >= lag) release(lag > 0 ? previous : stage.empty());
    });
    previous = stage.empty();
    stage.advance();
    return ++step < steps;
  };
  // A packed operand's registers stay in use until its step ends, so two steps take turns.
  constexpr bool takes_turns = F::is_packed && lag > 0;
#pragma unroll 1
  while (take_step() && (!takes_turns || take_step())) {
  }
  mma.wait();
  if constexpr (lag > 0) release(previous);
  result = mma.accumulators().widened();
}

/// Run by each warp of the other warpgroups, for its strip of every tile.
template <class F, DType stored, Tile tile>
__device__ __forceinline__ void consumer(const auto& block, int warp) {
  constexpr bool transposed = F::is_packed;
  constexpr int scratch_bytes = tma_store::buffers_a_warp * tma_store::buffer_bytes(transposed);
  static_assert(CoalescedStore::scratch_bytes <= scratch_bytes);
  const auto& params = block.params;
  const Epilogue& epilogue = params.epilogue;
  const std::uint32_t buffers = block.shared + params.layout.end();
  const int row = warp * strip_rows;
  Stage stage(params.layout, block.shared);
  TmaStore<tile.n, prefetches_scales(stored), transposed> tma(epilogue, params.d_map, buffers,
                                                              warp);

  ptx::pdl_wait();
  Work work;
  for (auto cursor = block.begin(); block.next(cursor, work);) {
    const TilePlace place{work.place.batch, work.place.row + row, work.place.col};
    const bool is_inside = place.row < (transposed ? epilogue.n : epilogue.m);
    const bool by_tma = params.stores_by_tma && work.slot == Work::whole;
    if (by_tma) tma.prefetch(place);

    ptx::Accumulators<f32, tile.n> accumulators;
    with_arithmetic<stored>(params.dtype, params.accumulate, [&]<class Math>(Math) {
      with_major<F::is_packed, stored>(params.a_major, [&]<class A>(A) {
        with_major<false, stored>(params.b_major, [&]<class B>(B) {
          mainloop<F, Math, A::value, B::value, tile>(accumulators, stage, work.steps, warp,
                                                      is_inside, block.cluster);
        });
      });
    });

    if (!is_inside && !(transposed && by_tma)) continue;
    const auto fragment = [&](int i) { return accumulators.fragment(i); };
    if (by_tma) {
      if constexpr (tile.n >= tma_store::box_width(transposed)) tma.store(place, accumulators);
    } else if (work.slot == Work::whole) {
      CoalescedStore(epilogue, buffers + warp * scratch_bytes)
          .store_strip<tile.n>(transposed, place, fragment);
    } else {
      params.partials.template store<tile.n>(work.slot, block.first_row + row, block.first_col,
                                             fragment);
    }
  }
  ptx::tma_store_wait<0>();
}

template <class Scheduler, class F, DType stored, int tile_m, int tile_n>
__global__ void __launch_bounds__(threads_of(tile_m), blocks_per_sm(tile_m))
    wgmma_kernel(const __grid_constant__ Params<Scheduler> params) {
  constexpr Tile tile{tile_m, tile_n};
  extern __shared__ __align__(1024) std::byte memory[];
  const Block<Scheduler> block(params, ptx::uniform(ptx::shared_address(memory)), tile);
  const int warp = ptx::warp_index();
  if (warp < 3 && ptx::elect_one()) set_up(block, warp, tile_m / strip_rows);
  __syncwarp();
  if (block.cluster == 1) {
    __syncthreads();
  } else {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }

  // The producer warpgroup hands most of its registers to the consumers.
  if (warp < 4) {
    ptx::dealloc_registers<40>();
    if (warp < 2 && ptx::elect_one()) producer(block, warp == 1);
  } else {
    ptx::alloc_registers<tile_m == group_m ? 216 : 232>();
    consumer<F, stored, tile>(block, warp - 4);
  }
}

}  // namespace

template <class Scheduler>
runtime::Kernel<Params<Scheduler>> kernel_for(const Descriptor& a, Tile tile) {
  runtime::Kernel<Params<Scheduler>> kernel = nullptr;
  with_format(*a.format, [&]<class F>(F) {
    with_constant<e4m3, f32, f16>(a.dtype, [&]<class Stored>(Stored) {
      if constexpr (takes(F::format, Stored::value)) {
        constexpr auto tiles = tiles_of(F::is_packed, Stored::value);
        const auto index = static_cast<int>(std::ranges::find(tiles, tile) - tiles.begin());
        with_index<tiles.size()>(index, [&]<class I>(I) {
          constexpr Tile found = tiles_of(F::is_packed, Stored::value)[I::value];
          kernel = wgmma_kernel<Scheduler, F, Stored::value, found.m, found.n>;
        });
      }
    });
  });
  return kernel;
}

template runtime::Kernel<Params<TileScheduler>> kernel_for(const Descriptor&, Tile);

}  // namespace tilewright::sm90_tiled
