// A block stays on its SM and works through the pieces that the schedule gives it. A thread for
// each input keeps a ring in shared memory full by TMA, running ahead into the next piece. A
// warpgroup for each 64 rows multiplies what lands, and its warps write their own strips of D.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "gemm/dispatch.hpp"
#include "gemm/patch_writer.cuh"
#include "gemm/wgmma/params.hpp"
#include "gemm/wgmma/ring.cuh"
#include "gemm/wgmma/strip_writer.cuh"
#include "gpu/ptx/cluster.cuh"
#include "gpu/ptx/overlap.cuh"
#include "gpu/ptx/wgmma.cuh"

namespace tilewright::wgmma {

template <Math math, int tile_m, int tile_n>
class Block {
 public:
  static constexpr int strips = tile_m / strip_m;

  __device__ Block(const Params& params, std::uint32_t shared)
      : params_(params),
        shared_(shared),
        cluster_(params.cluster_m * params.cluster_n),
        rank_(static_cast<int>(blockIdx.x) & (cluster_ - 1)) {}

  /// Run by one thread of each of the first warps: barriers can only be set up one at a time.
  __device__ void set_up(int warp) const {
    if (warp == 2) {
      ptx::prefetch_tensor_map(params_.feeds[0].maps[0]);
      ptx::prefetch_tensor_map(params_.feeds[1].maps[0]);
      if (params_.stores_by_tma) ptx::prefetch_tensor_map(params_.d_map);
      return;
    }
    Stage stage(params_.layout, shared_);
#pragma unroll 1
    for (int i = 0; i < params_.layout.stages; ++i, stage.advance()) {
      if (warp == 0) stage.landed().init(2);
      if (warp == 1) stage.consumed().init(strips * cluster_);
    }
    ptx::publish_barriers();
  }

  __device__ void wait_for_set_up() const {
    if (cluster_ == 1) {
      __syncthreads();
      return;
    }
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }

  /// Run by one thread for A, and one for B.
  __device__ void load(bool is_b) const {
    const Feed& feed = params_.feeds[is_b ? 1 : 0];
    const int line = rank_ * feed.half_lines;
    const std::uint32_t offset = (is_b ? tile_m + line : line) * line_bytes;
    Stage stage(params_.layout, shared_);
    bool has_waited = false;
    for_each_piece([&](const Piece& piece) {
      const int first = is_b ? piece.place.col : piece.place.row;
      const int k = piece.first_step * tile_k;
      const int batch = feed.is_batched ? piece.place.batch : 0;
      const ptx::Corner corner = feed.tiling.major == Major::k
                                     ? ptx::Corner{k, first + line, batch}
                                     : ptx::Corner{first, k + line, batch};
      const Fetch fetch = feed.tiling.fetch(first, line);
      if (!has_waited) {
        // More would only get in the way of the loads.
        if (fetch.boxes > 0) ptx::prefetch_box(feed.maps[fetch.is_short ? 1 : 0], corner);
        ptx::wait_for_previous_kernel();
        ptx::release_next_kernel();
        has_waited = true;
      }
      // A narrow tile leaves only some 200 cycles a step, so the loop makes no choices.
      with_constant<Major::k, Major::mn>(feed.tiling.major, [&]<class Along>(Along) {
        with_constant<false, true>(feed.half_lines != 0, [&]<class ToPair>(ToPair) {
          load_steps<Along::value, ToPair::value>(feed, fetch, corner, offset, stage, piece.steps);
        });
      });
    });
    // The block must outlast its partner's arrivals on its barriers.
    if (cluster_ == 1) return;
#pragma unroll 1
    for (int i = 0; i < params_.layout.stages; ++i, stage.advance()) stage.wait_until_free();
  }

  /// Run by each warp of the warpgroups, for its strip of every tile.
  __device__ void compute(int strip) const {
    const Layout& layout = params_.layout;
    const std::uint32_t buffers =
        shared_ + layout.staging_offset + strip * buffers_a_warp * buffer_bytes;
    Stage stage(layout, shared_);
    Writer writer(params_, buffers);
    ptx::wait_for_previous_kernel();
    for_each_piece([&](const Piece& piece) {
      const TilePlace place{piece.place.batch, piece.place.row + strip * strip_m, piece.place.col};
      const bool by_tma = params_.stores_by_tma && piece.slot == Piece::whole;
      if (by_tma) writer.expect(place);

      Sums sums;
      multiply(sums, stage, strip / 4, piece.steps);

      if (place.row >= params_.epilogue.m) return;
      if (by_tma) {
        writer.write(place, sums);
      } else if (piece.slot == Piece::whole) {
        PatchWriter(params_.epilogue, buffers)
            .write_strip<tile_n>(place.batch, place.row, place.col,
                                 [&](int i) { return sums.fragment(i); });
      } else {
        float4* partial =
            ptx::lane_index() +
            params_.partials.fragment(piece.slot, first_row() + strip * strip_m, first_col());
#pragma unroll
        for (int i = 0; i < Sums::fragments; ++i) partial[i * ptx::warp_size] = sums.fragment(i);
      }
    });
    ptx::wait_until_stores_have_read<0>();
  }

 private:
  using Sums = ptx::Sums<math == Math::f16_sums ? f16 : f32, tile_n>;
  using Writer = StripWriter<tile_n, math == Math::fp8>;
  static constexpr int tile_k = line_bytes / (math == Math::fp8 ? 1 : math == Math::tf32 ? 4 : 2);
  static constexpr int a_bytes = tile_m * line_bytes;
  static_assert(PatchWriter::scratch_bytes <= buffer_bytes);

  // This block's corner within its cluster's tile.
  [[nodiscard]] __device__ int first_row() const {
    return params_.cluster_m > 1 ? rank_ * tile_m : 0;
  }
  [[nodiscard]] __device__ int first_col() const {
    return params_.cluster_n > 1 ? rank_ * tile_n : 0;
  }

  __device__ void for_each_piece(auto visit) const {
    const int worker = static_cast<int>(blockIdx.x) >> (cluster_ - 1);
    params_.schedule.for_each_piece(params_.workers.first_job(worker), params_.workers.count(),
                                    [&](Piece piece) {
                                      piece.place.row += first_row();
                                      piece.place.col += first_col();
                                      visit(piece);
                                    });
  }

  template <Major major, bool to_pair>
  static __device__ void load_steps(const Feed& feed, const Fetch& fetch, ptx::Corner corner,
                                    std::uint32_t offset, Stage& stage, int steps) {
    const CUtensorMap& map = feed.maps[fetch.is_short ? 1 : 0];
    const auto eviction = feed.is_read_once ? ptx::Eviction::first : ptx::Eviction::normal;
    const auto copy = to_pair ? ptx::copy_box_to_pair : ptx::copy_box;
#pragma unroll 1
    do {
      stage.wait_until_free();
      stage.landed().arrive_expecting(fetch.bytes);
      if constexpr (major == Major::k) {
        if (fetch.boxes > 0) copy(map, corner, stage.data() + offset, stage.landed(), eviction);
        corner.x += tile_k;
      } else {
#pragma unroll 1
        for (int i = 0; i < fetch.boxes; ++i) {
          copy(map, {corner.x + i * panel, corner.y, corner.z},
               stage.data() + offset + i * panel_bytes, stage.landed(), eviction);
        }
        corner.y += tile_k;
      }
      stage.advance();
    } while (--steps != 0);
  }

  __device__ void release(ptx::Barrier consumed) const {
    if (ptx::lane_index() < cluster_) ptx::arrive_in_block(ptx::lane_index(), consumed);
  }

  __device__ void multiply(Sums& sums, Stage& stage, int group, int steps) const {
    if constexpr (math == Math::fp8) {
      multiply_and_promote(sums, stage, group, steps);
    } else if constexpr (math == Math::tf32) {
      multiply_as<f32, Major::k, Major::k>(sums, stage, group, steps);
    } else {
      with_constant<f16, math == Math::f16_sums ? f16 : bf16>(params_.dtype, [&]<class T>(T) {
        with_constant<Major::k, Major::mn>(params_.feeds[0].tiling.major, [&]<class A>(A) {
          with_constant<Major::k, Major::mn>(params_.feeds[1].tiling.major, [&]<class B>(B) {
            multiply_as<T::value, A::value, B::value>(sums, stage, group, steps);
          });
        });
      });
    }
  }

  /// Starts one stage's products. `a` and `b` are addresses in it.
  template <DType dtype, Major a_major, Major b_major>
  static __device__ void start_step(auto& sums, std::uint32_t a, std::uint32_t b, bool adds) {
    const ptx::SharedTile<a_major, line_bytes, panel_bytes> a_tile(a);
    const ptx::SharedTile<b_major, line_bytes, panel_bytes> b_tile(b);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < panel; k += ptx::wgmma_k) {
      ptx::wgmma<dtype>(sums, a_tile.at_k(k), b_tile.at_k(k), adds || k > 0);
    }
    ptx::wgmma_commit();
  }

  /// Each step starts before the last has finished, so the tensor cores never drain.
  template <DType dtype, Major a_major, Major b_major>
  __device__ void multiply_as(Sums& sums, Stage& stage, int group, int steps) const {
    ptx::Barrier in_use = stage.consumed();
    int step = 0;
#pragma unroll 1
    do {
      stage.wait_until_full();
      start_step<dtype, a_major, b_major>(sums, stage.data() + group * panel_bytes,
                                          stage.data() + a_bytes, step > 0);
      ptx::wgmma_wait<1>();
      if (step > 0) release(in_use);
      in_use = stage.consumed();
      stage.advance();
    } while (++step < steps);
    ptx::wgmma_finish(sums);
    release(in_use);
  }

  /// Each step has sums of its own. While one warpgroup promotes them, the other multiplies.
  __device__ void multiply_and_promote(Sums& sums, Stage& stage, int group, int steps) const {
    constexpr int width = tile_n > 192 ? tile_n / 2 : tile_n;  // As registers allow.
    sums = {};
    ptx::Sums<f32, width> recent;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stage.advance()) {
      stage.wait_until_full();
#pragma unroll
      for (int col = 0; col < tile_n; col += width) {
        start_step<e4m3, Major::k, Major::k>(recent, stage.data() + group * panel_bytes,
                                             stage.data() + a_bytes + col * line_bytes, false);
        ptx::wgmma_finish(recent);
        if (col + width == tile_n) release(stage.consumed());
        sums.promote(recent, col);
      }
    }
  }

  const Params& params_;
  std::uint32_t shared_;
  int cluster_, rank_;
};

template <Math math, int tile_m, int tile_n>
__global__ void __launch_bounds__(threads_of(tile_m), blocks_an_sm(tile_m))
    wgmma_kernel(const __grid_constant__ Params params) {
  extern __shared__ __align__(1024) std::byte memory[];
  const Block<math, tile_m, tile_n> block(params, ptx::uniform(ptx::shared_address(memory)));
  const int warp = ptx::warp_index();
  if (warp < 3 && ptx::elect_one()) block.set_up(warp);
  __syncwarp();
  block.wait_for_set_up();

  // The loading warpgroup hands most of its registers to the others.
  constexpr int loader_registers = 40;
  if (warp < 4) {
    ptx::give_up_registers<loader_registers>();
    if (warp < 2 && ptx::elect_one()) block.load(warp == 1);
  } else {
    ptx::claim_registers<tile_m == group_m ? 216 : 232>();
    block.compute(warp - 4);
  }
}

template <Math math>
runtime::Kernel<Params> kernel_for(const Config& config) {
  constexpr auto tiles = tiles_of<math>();
  return [&]<std::size_t... i>(std::index_sequence<i...>) {
    const std::array kernels{wgmma_kernel<math, tiles[i].m, tiles[i].n>...};
    return kernels.at(std::ranges::find(tiles, Tile{config.tile_m, config.tile_n}) - tiles.begin());
  }(std::make_index_sequence<tiles.size()>());
}

}  // namespace tilewright::wgmma
