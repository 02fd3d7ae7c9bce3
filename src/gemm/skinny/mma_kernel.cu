// A block multiplies all the tokens by `tile_n` columns of the weight, over its share of K. Its
// warps divide each step of K between them, and add their sums in shared memory. Without clusters,
// blocks that share a tile leave their sums in the workspace, for a second kernel to add.
#include "gemm/skinny/mma_kernel.hpp"

#include "gemm/schedule.hpp"
#include "gemm/skinny/fragment_writer.cuh"
#include "gemm/skinny/padded_tile.cuh"
#include "gemm/skinny/variant.hpp"
#include "gpu/launch.hpp"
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
  constexpr int tile_k = layout.tile_k;
  constexpr int stage_elements = layout.stage_elements();
  constexpr int token_offset = layout.tile_elements(layout.tile_n);
  using WeightTile = PaddedTile<Variant::weight_major, layout.tile_n, tile_k>;
  using TokenTile = PaddedTile<Variant::token_major, Variant::tile_m, tile_k>;

  extern __shared__ __align__(16) std::byte memory[];
  const auto stage_of = [](int step) {
    return reinterpret_cast<Bits*>(memory) + step % stages * stage_elements;
  };
  const Work work = params.schedule.work_of(static_cast<int>(blockIdx.x));
  const int first_col = work.tile * layout.tile_n;
  const auto load_weight = [&](int step) {
    if (step >= work.steps) return;
    WeightTile(stage_of(step))
        .load(params.weight.window<Variant::weight_major>(work.batch, first_col,
                                                          (work.first_step + step) * tile_k));
  };
  const auto load_tokens = [&](int step) {
    if (step >= work.steps) return;
    TokenTile(stage_of(step) + token_offset)
        .load(params.tokens.window<Variant::token_major>(work.batch, 0,
                                                         (work.first_step + step) * tile_k));
  };

  // Each step commits one group of copies, even an empty one, so that waits can count them.
  constexpr int ahead = stages - 1;
  const int early_steps = params.weight_is_constant ? ahead : 0;
#pragma unroll 1
  for (int step = 0; step < early_steps; ++step) load_weight(step);
  ptx::wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step >= early_steps) load_weight(step);
    load_tokens(step);
    ptx::commit_copies();
  }

  constexpr int warp_strips = warp_n / fragment_n;
  constexpr int rows = Variant::tile_m / fragment_m;
  const int part = ptx::warp_index() % layout.parts;
  const int first_strip = ptx::warp_index() / layout.parts * warp_strips;
  float sums[rows][warp_strips][4] = {};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
    ptx::wait_for_copies<ahead - 1>();
    __syncthreads();  // This step has landed, and everyone has finished with the last one's stage.
    load_weight(step + ahead);
    load_tokens(step + ahead);
    ptx::commit_copies();
    if (step + ahead >= work.steps) ptx::release_next_kernel();

    ptx::Quarters weight[warp_strips];
#pragma unroll
    for (int i = 0; i < warp_strips; ++i) {
      weight[i] = WeightTile(stage_of(step)).read((first_strip + i) * fragment_n, part * warp_k);
    }
#pragma unroll
    for (int row = 0; row < rows; row += 2) {
      const ptx::Quarters tokens =
          TokenTile(stage_of(step) + token_offset).read(row * fragment_m, part * warp_k);
#pragma unroll
      for (int i = 0; i < warp_strips; ++i) {
        ptx::mma<Variant::dtype>(sums[row][i], weight[i], tokens, 0);
        ptx::mma<Variant::dtype>(sums[row + 1][i], weight[i], tokens, 1);
      }
    }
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
