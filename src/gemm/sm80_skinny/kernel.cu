// Few tokens with only what sm_80 has. A block multiplies all the tokens by `tile_n` columns of the
// weight, over its share of K. Every warp is both producer and consumer: it copies its share of
// each stage with `cp.async`, and takes a slice of each step's K through `mma.sync`. The warps then
// add their accumulators in shared memory. Without clusters, blocks that share a tile leave theirs
// in the workspace, for a second kernel to add.
//
// The inputs' majors differ only until the mainloop ends, so those are branches around that part.
#include "gemm/sm80_skinny/kernel.hpp"

#include "core/dispatch.hpp"
#include "formats/all.hpp"
#include "formats/dense/unaligned_loader.cuh"
#include "formats/quantized/decoder.cuh"
#include "formats/quantized/loader.cuh"
#include "gemm/epilogue/fragment_store.cuh"
#include "gemm/mainloop/arithmetic.hpp"
#include "ptx/memory.cuh"
#include "ptx/pdl.cuh"

namespace tilewright::sm80_skinny {
namespace {

/// A warp's share in adding up a tile's partial sums, which lie as [part][row][strip].
template <class Math>
class Reducer {
 public:
  __device__ Reducer(const Layout& layout, int tokens)
      : strips_(layout.strips()),
        tile_fragments_(layout.tile_fragments()),
        strip_(ptx::warp_index() % strips_),
        first_(ptx::warp_index() / strips_),
        end_(ceil_div(tokens, fragment_m)) {}

  /// Adds `count` parts into one, of the same layout.
  __device__ void merge(const PartialFragment* parts, int count, PartialFragment* merged) const {
    for (int row = first_; row < end_; row += step()) {
      merged[row * strips_ + strip_].lanes[ptx::lane_index()] = sum(parts, count, row);
    }
  }

  /// Adds `count` parts and stores the tile.
  __device__ void finish(const PartialFragment* parts, int count, const auto& params,
                         TilePlace place) const {
    FragmentStore<> store(params.epilogue, params.store_mode, place.batch,
                          place.col + strip_ * fragment_n, params.weight.length,
                          {first_, end_, step()});
    int row = first_ - step();
    store.store([&](DType) { return sum(parts, count, row += step()); });
  }

 private:
  [[nodiscard]] __device__ int step() const { return warps / strips_; }

  [[nodiscard]] __device__ float4 sum(const PartialFragment* parts, int count, int row) const {
    const PartialFragment* fragment = parts + row * strips_ + strip_;
    float4 total = fragment->lanes[ptx::lane_index()];
#pragma unroll 4
    for (int part = 1; part < count; ++part) {
      total = add_partials(total, fragment[part * tile_fragments_].lanes[ptx::lane_index()],
                           Math::accumulate);
    }
    return total;
  }

  int strips_, tile_fragments_;
  int strip_, first_, end_;
};

template <class F, DType dtype, Layout layout, Major major>
__device__ auto weight_loader_for(const auto& params, const Work& work) {
  const int first_k = work.first_step * layout.tile_k;
  if constexpr (layout.weight == Weight::unaligned) {
    return UnalignedLoader<major, layout.tile_n, layout.tile_k, threads>(
        params.unaligned_weight, work.place.batch, work.place.col, first_k);
  } else if constexpr (layout.weight == Weight::quantized) {
    return quantized::StripLoader<layout.tile_k / Encoding::cols>(params.weight, work.place.col,
                                                                  first_k);
  } else {
    return typename F::template Loader<dtype, major, layout.tile_n, layout.tile_k, threads>(
        params.weight, work.place.batch, work.place.col, first_k);
  }
}

/// Leaves each warp's partial sums in `memory`, which until then holds the stages.
template <class F, class Math, Layout layout, Major token_major, Major weight_major>
__device__ __forceinline__ void multiply_tile(const auto& params, const Work& work,
                                              std::byte* memory) {
  constexpr int mma_k = ptx::mma_k * F::format.sparsity;
  constexpr ptx::Side token_side = ptx::right_of(F::format.sparsity);
  constexpr bool is_quantized = F::format.is_quantized();
  constexpr int fixed_weight_bytes = layout.weight_bytes({f16, &F::format});
  const int weight_bytes = is_quantized ? params.weight_bytes : fixed_weight_bytes;
  const int stage_bytes = weight_bytes + layout.tile_m * layout.tile_k * size_of(f16);
  constexpr int ahead = layout.stages - 1;
  constexpr int warp_strips = layout.warp_strips();

  const std::uint32_t stages = ptx::pinned(ptx::shared_address(memory));
  auto weight_loader = weight_loader_for<F, Math::dtype, layout, weight_major>(params, work);
  Dense::Loader<Math::dtype, token_major, layout.tile_m, layout.tile_k, threads, token_side>
      token_loader(params.tokens, work.place.batch, 0, work.first_step * layout.tile_k);

  // Each step commits one group of copies, even an empty one, so that waits can count them.
  const int early_steps = params.weight_is_constant ? min(ahead, work.steps) : 0;
#pragma unroll 1
  for (int step = 0; step < early_steps; ++step) weight_loader.load(stages + step * stage_bytes);
  ptx::pdl_wait();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step < work.steps) {
      if (step >= early_steps) weight_loader.load(stages + step * stage_bytes);
      token_loader.load(stages + step * stage_bytes + weight_bytes);
    }
    ptx::cp_async_commit();
  }

  const int part = ptx::warp_index() % layout.parts();
  const int first_strip = ptx::warp_index() / layout.parts() * warp_strips;
  ptx::Accumulators<Math::accumulate, layout.tile_m> accumulators[warp_strips] = {};
  const auto produce = [&](std::uint32_t stage) {
    weight_loader.load(stage);
    token_loader.load(stage + weight_bytes);
  };
  const auto multiply = [&](std::uint32_t stage, int k, const auto& weight) {
    constexpr int length = ptx::Fragment<token_side>::length;
    for_each_index<layout.tile_m / length>([&](const int fragment) TILEWRIGHT_INLINE {
      const int row = fragment * length;
      const auto tokens = token_loader.read(stage + weight_bytes, row, k);
#pragma unroll
      for (int i = 0; i < warp_strips; ++i)
        ptx::mma<Math::dtype>(accumulators[i], row, weight[i], tokens);
    });
  };
  const auto mainloop = [&](auto consume) TILEWRIGHT_INLINE {
    std::uint32_t stage = stages;
    std::uint32_t free_stage = stages + ahead * stage_bytes;
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step) {
      ptx::cp_async_wait<ahead - 1>();
      __syncthreads();  // This step has landed, and everyone is done with the last one's stage.
      if (step + ahead < work.steps) {
        produce(free_stage);
      } else {
        ptx::pdl_trigger();
      }
      ptx::cp_async_commit();
      consume(stage);
      free_stage = stage;
      stage = stage == stages + ahead * stage_bytes ? stages : stage + stage_bytes;
    }
  };

  if constexpr (is_quantized) {
    static_assert(layout.strips() == warps && layout.parts() * Encoding::cols == layout.tile_k);
    const int brick_bytes = params.codebook.encoding.bytes();
    const auto rows_of = [&](int i) {
      const int row = work.place.col + (first_strip + i) * strip_rows;
      return quantized::LaneRows(params.codebook.encoding,
                                 params.codebook.rows + (row < params.weight.length ? row : 0),
                                 Math::dtype);
    };
    const quantized::LaneRows rows[] = {rows_of(0), rows_of(warp_strips - 1)};
    quantized::with_decoder<Math::dtype>(
        rows[0], [&]<class Decoder>(const Decoder& first) TILEWRIGHT_INLINE {
          const Decoder decoders[] = {first, Decoder(rows[1])};
          mainloop([&](std::uint32_t stage) {
            typename Decoder::Loaded loaded[warp_strips] = {};
            for_each_index<warp_strips>([&](int i) {
              loaded[i] = decoders[i].load(stage + ((first_strip + i) * layout.parts() + part) *
                                                       brick_bytes);
            });
            for_each_index<quantized::steps_a_brick>([&](int step) {
              ptx::Fragment<ptx::Side::left> weight[warp_strips];
              for_each_index<warp_strips>(
                  [&](int i) { weight[i] = decoders[i].decode(loaded[i], step); });
              multiply(stage, part * Encoding::cols + step * mma_k, weight);
            });
          });
        });
    for_each_index<warp_strips>(
        [&](int i) { quantized::apply_row_factors(rows[i], accumulators[i]); });
  } else {
    mainloop([&](std::uint32_t stage) {
#pragma unroll
      for (int slice = 0; slice < layout.tile_k / mma_k; slice += layout.parts()) {
        const int k = (slice + part) * mma_k;
        decltype(weight_loader.read(0, 0, 0)) weight[warp_strips];
#pragma unroll
        for (int i = 0; i < warp_strips; ++i)
          weight[i] = weight_loader.template read<false>(stage, (first_strip + i) * fragment_n, k);
        multiply(stage, k, weight);
      }
    });
  }

  constexpr int rows = layout.tile_m / fragment_m;
  auto* const parts = reinterpret_cast<PartialFragment*>(memory);
  __syncthreads();
#pragma unroll
  for (int row = 0; row < rows; ++row) {
#pragma unroll
    for (int i = 0; i < warp_strips; ++i) {
      PartialFragment& fragment = parts[(part * rows + row) * layout.strips() + first_strip + i];
      fragment.lanes[ptx::lane_index()] = accumulators[i].fragment(row);
    }
  }
}

template <class Scheduler, class F, class Math, int index>
__global__ void __launch_bounds__(threads, 2)
    skinny_mma_kernel(const __grid_constant__ Params<Scheduler> params) {
  constexpr Layout layout = layouts[index];
  extern __shared__ __align__(128) std::byte memory[];
  const Work work = params.scheduler.work_of(static_cast<int>(blockIdx.x));
  // Few tokens cost little to repack, which halves the other kernels.
  with_major<reach_of(layout.weight != Weight::aligned, f16)>(
      params.token_major, [&]<class A>(A) TILEWRIGHT_INLINE {
        with_major<reach_of(F::is_packed, f16)>(
            params.weight_major, [&]<class B>(B) TILEWRIGHT_INLINE {
              multiply_tile<F, Math, layouts[index], A::value, B::value>(params, work, memory);
            });
      });
  __syncthreads();
  const auto* const parts = reinterpret_cast<const PartialFragment*>(memory);
  const Reducer<Math> reducer(layout, params.tokens.length);
  if (params.scheduler.split().value() == 1) {
    reducer.finish(parts, layout.parts(), params, work.place);
  } else {
    reducer.merge(parts, layout.parts(),
                  params.workspace + std::int64_t{blockIdx.x} * layout.tile_fragments());
  }
}

template <class Scheduler, class Math>
__global__ void __launch_bounds__(threads, 2)
    skinny_reduce_kernel(const __grid_constant__ ReductionParams<Scheduler> params) {
  const auto& [layout, product] = params;
  const int split = product.scheduler.split().value();
  const int first_block = static_cast<int>(blockIdx.x) * split;
  const Reducer<Math> reducer(layout, product.tokens.length);
  ptx::pdl_trigger();
  ptx::pdl_wait();
  reducer.finish(product.workspace + std::int64_t{first_block} * layout.tile_fragments(), split,
                 product, product.scheduler.work_of(first_block).place);
}

}  // namespace

template <class Scheduler>
runtime::Kernel<Params<Scheduler>> kernel_for(const Problem& problem, int index) {
  runtime::Kernel<Params<Scheduler>> kernel = nullptr;
  with_format(problem.format(), [&]<class F>(F) {
    with_index<layouts.size()>(index, [&]<class I>(I) {
      constexpr Weight weight = layouts[I::value].weight;
      if constexpr (F::is_packed ? weight == packed_kind(F::format) : weight < Weight::packed) {
        with_arithmetic(problem.dtype(), problem.accumulate, [&]<class Math>(Math) {
          if constexpr (!F::format.is_quantized() || Math::accumulate == f32) {
            kernel = skinny_mma_kernel<Scheduler, F, Math, I::value>;
          }
        });
      }
    });
  });
  return kernel;
}

template <class Scheduler>
runtime::Kernel<ReductionParams<Scheduler>> reduction_for(DType dtype, DType accumulate) {
  return with_arithmetic(dtype, accumulate, []<class Math>(Math) {
    return runtime::Kernel<ReductionParams<Scheduler>>(skinny_reduce_kernel<Scheduler, Math>);
  });
}

template runtime::Kernel<Params<SplitScheduler>> kernel_for(const Problem&, int);
template runtime::Kernel<ReductionParams<SplitScheduler>> reduction_for(DType, DType);

}  // namespace tilewright::sm80_skinny
