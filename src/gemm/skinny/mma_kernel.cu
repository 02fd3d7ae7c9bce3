// A block multiplies all the tokens by `tile_n` columns of the weight, over its share of K. Its
// warps divide each step of K between them, and add their sums in shared memory. Without clusters,
// blocks that share a tile leave their sums in the workspace, for a second kernel to add.
#include "gemm/skinny/mma_kernel.hpp"

#include "gemm/schedule.hpp"
#include "gemm/skinny/fragment_writer.cuh"
#include "gemm/skinny/mma_layout.hpp"
#include "gemm/skinny/swizzled_tile.cuh"
#include "gemm/skinny/variant.hpp"
#include "gpu/launch.hpp"
#include "gpu/ptx/memory.cuh"
#include "gpu/ptx/overlap.cuh"

namespace tilewright::skinny::mma {
namespace {

static_assert(warp_k == ptx::mma_k);

struct Fragment {
  float4 lanes[ptx::warp_size];
};

struct Params {
  SplitSchedule schedule;
  Input weight, tokens;
  bool weight_is_constant;
  Fragment* workspace;
  Epilogue epilogue;
};

/// A warp's share in adding up a tile's partial sums, which lie as [part][row][strip].
class Reducer {
 public:
  __device__ Reducer(const Layout& layout, const Params& params)
      : strips_(layout.strips()),
        tile_fragments_(layout.tile_fragments()),
        strip_(ptx::warp_index() % strips_),
        first_(ptx::warp_index() / strips_),
        end_(ceil_div(params.tokens.length, fragment_m)) {}

  /// Adds `count` parts into one, of the same layout.
  __device__ void merge(const Fragment* parts, int count, Fragment* merged) const {
    for (int row = first_; row < end_; row += step()) {
      merged[row * strips_ + strip_].lanes[ptx::lane_index()] = sum(parts, count, row);
    }
  }

  /// Adds `count` parts and writes the tile to D.
  template <DType dtype>
  __device__ void finish(const Fragment* parts, int count, const Params& params,
                         const Work& work) const {
    const int col = (work.tile * strips_ + strip_) * fragment_n;
    const FragmentWriter<dtype> writer(params.epilogue, work.batch, col, params.weight.length);
    int row = first_ - step();
    writer.store(first_, end_, step(), [&] { return sum(parts, count, row += step()); });
  }

 private:
  [[nodiscard]] __device__ int step() const { return warps / strips_; }

  [[nodiscard]] __device__ float4 sum(const Fragment* parts, int count, int row) const {
    const Fragment* fragment = parts + row * strips_ + strip_;
    float4 total = fragment->lanes[ptx::lane_index()];
#pragma unroll 4
    for (int part = 1; part < count; ++part) {
      total += fragment[part * tile_fragments_].lanes[ptx::lane_index()];
    }
    return total;
  }

  int strips_, tile_fragments_;
  int strip_, first_, end_;
};

template <class Variant>
__global__ void __launch_bounds__(threads, 2)
    skinny_mma_kernel(const __grid_constant__ Params params) {
  constexpr Layout layout(Variant::tile_m);
  using WeightTile = SwizzledTile<Variant::weight_major, layout.tile_n, layout.tile_k>;
  using TokenTile = SwizzledTile<Variant::token_major, Variant::tile_m, layout.tile_k>;
  constexpr int stage_bytes = WeightTile::bytes + TokenTile::bytes;

  extern __shared__ __align__(128) std::byte memory[];
  const std::uint32_t ring = ptx::pinned(ptx::shared_address(memory));
  const Work work = params.schedule.work_of(static_cast<int>(blockIdx.x));
  const int first_k = work.first_step * layout.tile_k;
  TileLoader<WeightTile, threads> weight_loader(
      params.weight.window<Variant::weight_major>(work.batch, work.tile * layout.tile_n, first_k));
  TileLoader<TokenTile, threads> token_loader(
      params.tokens.window<Variant::token_major>(work.batch, 0, first_k));

  // Each step commits one group of copies, even an empty one, so that waits can count them.
  constexpr int ahead = stages - 1;
  const int early_steps = params.weight_is_constant ? min(ahead, work.steps) : 0;
#pragma unroll 1
  for (int step = 0; step < early_steps; ++step) weight_loader.load(ring + step * stage_bytes);
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step < work.steps) {
      if (step >= early_steps) weight_loader.load(ring + step * stage_bytes);
      token_loader.load(ring + step * stage_bytes + WeightTile::bytes);
    }
    ptx::commit_copies();
  }

  constexpr int warp_strips = warp_n / fragment_n;
  constexpr int rows = Variant::tile_m / fragment_m;
  const int part = ptx::warp_index() % layout.parts;
  const int first_strip = ptx::warp_index() / layout.parts * warp_strips;
  float sums[rows][warp_strips][4] = {};
  std::uint32_t stage = ring;
  std::uint32_t free_stage = ring + ahead * stage_bytes;
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    ptx::wait_for_copies<ahead - 1>();
    __syncthreads();  // This step has landed, and everyone has finished with the last one's stage.
    if (step + ahead < work.steps) {
      weight_loader.load(free_stage);
      token_loader.load(free_stage + WeightTile::bytes);
    } else {
      ptx::release_next_kernel();
    }
    ptx::commit_copies();

    ptx::Quarters<ptx::Side::left> weight[warp_strips];
#pragma unroll
    for (int i = 0; i < warp_strips; ++i) {
      weight[i] = WeightTile::template read<ptx::Side::left>(stage, (first_strip + i) * fragment_n,
                                                             part * warp_k);
    }
#pragma unroll
    for (int row = 0; row < rows; row += 2) {
      const auto tokens = TokenTile::template read<ptx::Side::right>(
          stage + WeightTile::bytes, row * fragment_m, part * warp_k);
#pragma unroll
      for (int i = 0; i < warp_strips; ++i) {
        ptx::mma<Variant::dtype>(sums[row][i], weight[i], tokens, 0);
        ptx::mma<Variant::dtype>(sums[row + 1][i], weight[i], tokens, 1);
      }
    }
    free_stage = stage;
    stage = stage == ring + ahead * stage_bytes ? ring : stage + stage_bytes;
  }

  auto* const parts = reinterpret_cast<Fragment*>(memory);
  __syncthreads();
#pragma unroll
  for (int row = 0; row < rows; ++row) {
#pragma unroll
    for (int i = 0; i < warp_strips; ++i) {
      const float* sum = sums[row][i];
      Fragment& fragment = parts[(part * rows + row) * layout.strips() + first_strip + i];
      fragment.lanes[ptx::lane_index()] = {sum[0], sum[1], sum[2], sum[3]};
    }
  }
  __syncthreads();
  const Reducer reducer(layout, params);
  if (params.schedule.split().value() == 1) {
    reducer.finish<Variant::dtype>(parts, layout.parts, params, work);
  } else {
    reducer.merge(parts, layout.parts,
                  params.workspace + std::int64_t{blockIdx.x} * layout.tile_fragments());
  }
}

struct ReduceParams {
  Layout layout;
  Params product;
};

/// One block for each tile.
template <DType dtype>
__global__ void __launch_bounds__(threads)
    skinny_reduce_kernel(const __grid_constant__ ReduceParams params) {
  const auto& [layout, product] = params;
  const int split = product.schedule.split().value();
  const int first_block = static_cast<int>(blockIdx.x) * split;
  const Reducer reducer(layout, product);
  ptx::release_next_kernel();
  ptx::wait_for_previous_kernel();
  reducer.finish<dtype>(product.workspace + std::int64_t{first_block} * layout.tile_fragments(),
                        split, product, product.schedule.work_of(first_block));
}

runtime::Kernel<Params> kernel_for(const Config& config, const Problem& problem) {
  return with_variant<16, 32, 64>(config.tile_m, problem, []<class Variant>(Variant) {
    return runtime::Kernel<Params>(skinny_mma_kernel<Variant>);
  });
}

}  // namespace

const void* entry_point(const Config& config) {
  return reinterpret_cast<const void*>(kernel_for(config, typical_problem));
}

void launch(const Config& config, const Product& product, const LaunchContext& context) {
  const Params params{.schedule = SplitSchedule(config, product.problem),
                      .weight = weight_of(product),
                      .tokens = tokens_of(product),
                      .weight_is_constant = product.operands.b.is_constant,
                      .workspace = reinterpret_cast<Fragment*>(context.workspace),
                      .epilogue = Epilogue(product)};
  const int blocks = params.schedule.blocks();
  runtime::launch(kernel_for(config, product.problem),
                  {.blocks = blocks, .threads = threads, .shared_bytes = config.shared_bytes},
                  params, context);
  if (config.split == 1) return;
  runtime::launch(
      product.problem.dtype == f16 ? skinny_reduce_kernel<f16> : skinny_reduce_kernel<bf16>,
      {.blocks = blocks / config.split, .threads = threads},
      ReduceParams{Layout(config.tile_m), params}, context);
}

}  // namespace tilewright::skinny::mma
