// True f32 on the ordinary cores, for inputs with any strides. Every warp is both producer and
// consumer.
//
// An SM issues one instruction a cycle for each 32 FMA units, so speed is the share of FFMA in
// the main loop, less what register-bank conflicts take. Inputs are copied an element at a time,
// which transposes them for free and lets one kernel serve every layout.
#include <cstdlib>

#include "gemm/epilogue/coalesced_store.cuh"
#include "gemm/epilogue/plain.hpp"
#include "gemm/families.hpp"
#include "gemm/scheduler/partials.hpp"
#include "gemm/scheduler/tiled_family.hpp"
#include "gemm/simt/layout.hpp"
#include "ptx/async_copy.cuh"
#include "ptx/pdl.cuh"
#include "runtime/launch.hpp"

namespace tilewright::simt {
namespace {

static_assert(patch_m == CoalescedStore::rows && patch_n == CoalescedStore::cols);

/// An operand whose columns run along K.
struct StridedInput {
  StridedInput(const Operand& matrix, std::int64_t rows)
      : operand(matrix),
        step_bytes(matrix.col_stride * tile_k * size_of(f32)),
        length(static_cast<int>(rows)),
        along_k(std::abs(matrix.col_stride) <= std::abs(matrix.row_stride)) {}

  Operand operand;
  std::int64_t step_bytes;
  int length;
  bool along_k;
};

template <PersistentScheduler Scheduler>
struct Params {
  Scheduler scheduler;
  StridedInput a, b;
  int k;
  bool stores_vectors;
  Partials partials;
  Epilogue epilogue;
};

/// One thread's share in copying step after step of `length` rows of an input.
template <int length, int threads>
class Loader {
 public:
  __device__ Loader(const StridedInput& input, int first_row, const Work& work, int k)
      : step_bytes_(input.step_bytes) {
    const CopyPlace place(static_cast<int>(threadIdx.x), threads, input.along_k);
    const int first_k = work.first_step * tile_k;
    destination_ = ptx::opaque(byte_of(length, place.k, place.first));
    k_left_ = min(k - first_k, work.steps * tile_k) - place.k;
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      const int row = row_to_copy(first_row + place.first + i * spacing, input.length);
      const std::int64_t index = input.operand.index(work.place.batch, row, first_k + place.k);
      sources_[i] =
          ptx::pinned(static_cast<const std::byte*>(input.operand.data) + index * size_of(f32));
    }
  }

  /// Starts one of `parts` parts of the next step. Past the tile's K it writes zeros.
  __device__ void load(std::uint32_t address, int part = 0, int parts = 1) {
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      if (i * parts / copies != part) continue;
      ptx::cp_async_word(address + destination_ + i * spacing * sizeof(float),
                         sources_[i] + offset_, k_left_ > 0);
    }
    if (part == parts - 1) {
      k_left_ -= tile_k;
      offset_ += step_bytes_;
    }
  }

 private:
  static constexpr int spacing = threads / tile_k;
  static constexpr int copies = length / spacing;

  const std::byte* sources_[copies];
  std::int64_t step_bytes_;
  std::int64_t offset_ = 0;
  std::uint32_t destination_;
  int k_left_;
};

/// A thread's values of one input at one k: a square's side in each of its warp's patches.
template <int patches, int patch_length>
struct Fragment {
  static constexpr int size = patches * square;

  __device__ void read(std::uint32_t address) {
#pragma unroll
    for (int i = 0; i < patches; ++i) {
      const float4 side = ptx::load_shared(address + i * patch_length * sizeof(float));
      values[square * i] = side.y;  // As `byte_of` has them.
      values[square * i + 1] = side.x;
      values[square * i + 2] = side.w;
      values[square * i + 3] = side.z;
    }
  }

  float values[size];
};

/// The register file delivers two operands a cycle, so each FFMA must share one with the FFMA
/// before it. Going back and forth keeps that true at the turns.
template <int m, int n>
__device__ void add_outer_product(float (&acc)[m][n], const float (&a)[m], const float (&b)[n]) {
#pragma unroll
  for (int row = 0; row < m; ++row) {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      const int col = row % 2 == 0 ? i : n - 1 - i;
      acc[row][col] = fmaf(a[row], b[col], acc[row][col]);
    }
  }
}

/// Writes a warp's accumulators straight from its registers. The epilogue must be plain, and D's
/// rows made of whole vectors.
template <int m, int n>
__device__ void store_vectors(const float (&acc)[m][n], const Epilogue& epilogue, TilePlace at) {
  at.row += row_in_patch(ptx::lane_index());
  at.col += col_in_patch(ptx::lane_index());
  const int height = static_cast<int>(epilogue.m) - at.row;
  const int width = static_cast<int>(epilogue.n) - at.col;
  float* first =
      static_cast<float*>(epilogue.output()) + epilogue.d.index(at.batch, at.row, at.col);
#pragma unroll
  for (int i = 0; i < m; ++i) {
    const int down = i / square * patch_m + i % square;
#pragma unroll
    for (int j = 0; j < n; j += square) {
      const int right = j / square * patch_n;
      const float* line = &acc[i][j];
      const Values<square> x =
          epilogue.combine(Values<square>{line[0], line[1], line[2], line[3]}, NoTerms<square>());
      ptx::store_global_if(down < height && right < width,
                           first + down * epilogue.d.row_stride + right,
                           float4{x[0], x[1], x[2], x[3]});
    }
  }
}

/// Writes a warp's accumulators, whose corner is at (`warp_row`, `warp_col`) of the block's tile.
template <int m, int n>
__device__ void store(const float (&acc)[m][n], const auto& params, const Work& work, int warp_row,
                      int warp_col, std::uint32_t scratch) {
  // Only the smallest tile serves products whose K is short enough for the store to count.
  constexpr bool is_smallest = m == 2 * square;
  if (is_smallest && params.stores_vectors && work.slot == Work::whole) {
    store_vectors(acc, params.epilogue,
                  {work.place.batch, work.place.row + warp_row, work.place.col + warp_col});
    return;
  }
  constexpr int across = n / square;
  constexpr int patches = m / square * across;
  const CoalescedStore coalesced(params.epilogue, scratch);
  const int lane = ptx::lane_index();
#pragma unroll 1
  for (int patch = 0; patch < patches; ++patch) {
    // Registers can be named only by constants.
#pragma unroll
    for (int i = 0; i < patches; ++i) {
      if (i != patch) continue;
#pragma unroll
      for (int j = 0; j < square; ++j) {
        const float* line = &acc[i / across * square + j][i % across * square];
        ptx::store_shared(coalesced.address_of(row_in_patch(lane) + j, col_in_patch(lane)),
                          float4{line[0], line[1], line[2], line[3]});
      }
    }
    const int row = warp_row + patch / across * patch_m;
    const int col = warp_col + patch % across * patch_n;
    if (work.slot == Work::whole) {
      coalesced.store_patch({work.place.batch, work.place.row + row, work.place.col + col});
    } else {
      // The workspace has the tensor cores' order.
      __syncwarp();
      params.partials.template store<patch_n>(work.slot, row, col, [&](int i) {
        const auto at = [&](int down, int right) {
          return ptx::load_shared_float(
              coalesced.address_of(lane / 4 + down, 8 * i + lane % 4 * 2 + right));
        };
        return float4{at(0, 0), at(0, 1), at(8, 0), at(8, 1)};
      });
      __syncwarp();
    }
  }
}

template <Layout layout>
__device__ void mainloop(const auto& params, const Work& work, std::uint32_t stages) {
  constexpr int stage_bytes = layout.stage_bytes();
  constexpr int ahead = layout.stages - 1;
  Loader<layout.tile_m, layout.threads()> a_loader(params.a, work.place.row, work, params.k);
  Loader<layout.tile_n, layout.threads()> b_loader(params.b, work.place.col, work, params.k);
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    a_loader.load(stages + step * stage_bytes);
    b_loader.load(stages + step * stage_bytes + layout.a_bytes());
    ptx::cp_async_commit();
  }

  const int warp_row = ptx::warp_index() / (layout.tile_n / warp_n) * layout.warp_m;
  const int warp_col = ptx::warp_index() % (layout.tile_n / warp_n) * warp_n;
  const std::uint32_t a_offset =
      ptx::opaque((warp_row + row_in_patch(ptx::lane_index())) * size_of(f32));
  const std::uint32_t b_offset =
      ptx::opaque(layout.a_bytes() + (warp_col + col_in_patch(ptx::lane_index())) * size_of(f32));
  using A = Fragment<layout.warp_m / patch_m, patch_m>;
  using B = Fragment<warp_n / patch_n, patch_n>;
  A a[2];  // One is read while the other is multiplied.
  B b[2];
  std::uint32_t stage = stages;
  std::uint32_t free_stage = stages + ahead * stage_bytes;
  const auto read = [&](int k) {
    a[k % 2].read(stage + a_offset + k * line_bytes(layout.tile_m));
    b[k % 2].read(stage + b_offset + k * line_bytes(layout.tile_n));
  };

  float acc[A::size][B::size] = {};
  ptx::cp_async_wait<ahead - 1>();
  __syncthreads();
  read(0);
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step) {
#pragma unroll
    for (int k = 0; k < tile_k; ++k) {
      // One long burst of copies would hold up the reads, but each burst costs three idle slots.
      if (k == 0) a_loader.load(free_stage);
      if (k == 2 || k == 4) b_loader.load(free_stage + layout.a_bytes(), k / 4, 2);
      if (k == tile_k - 1) {
        ptx::cp_async_commit();
        ptx::cp_async_wait<ahead - 1>();
        __syncthreads();  // The next step has landed, and everyone has read all of this one.
        free_stage = stage;
        stage = stage == stages + ahead * stage_bytes ? stages : stage + stage_bytes;
      }
      read((k + 1) % tile_k);
      add_outer_product(acc, a[k % 2].values, b[k % 2].values);
    }
  }

  ptx::pdl_trigger();
  ptx::cp_async_wait<0>();
  __syncthreads();  // The stages become the warps' scratch...
  static_assert(layout.warps() * CoalescedStore::scratch_bytes <= layout.shared_bytes());
  store(acc, params, work, warp_row, warp_col,
        stages + ptx::warp_index() * CoalescedStore::scratch_bytes);
  __syncthreads();  // ...and then the next tile's stages.
}

template <class Scheduler, int index>
__global__ void __launch_bounds__(layouts[index].threads(), layouts[index].blocks_per_sm)
    ffma_kernel(const __grid_constant__ Params<Scheduler> params) {
  constexpr Layout layout = layouts[index];
  // Static, so that the driver leaves the rest to L1, which these copies pass through.
  __shared__ __align__(128) std::byte stages[layout.shared_bytes()];
  // The assembler would otherwise read it from a special register in every step.
  const std::uint32_t address = ptx::uniform(ptx::shared_address(stages));
  ptx::pdl_wait();
  auto cursor = params.scheduler.begin(static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x));
  for (Work work; params.scheduler.next(cursor, work);) {
    mainloop<layout>(params, work, address);
  }
}

runtime::Kernel<Params<TileScheduler>> kernel_for(const Config& config) {
  runtime::Kernel<Params<TileScheduler>> kernel = nullptr;
  with_index<layouts.size()>(index_of(config, layouts),
                             [&]<class I>(I) { kernel = ffma_kernel<TileScheduler, I::value>; });
  return kernel;
}

/// Every instruction takes a slot in which a multiply could have been issued.
double share_of_peak(const Layout& layout) {
  constexpr double busy_share = 0.88;  // Of the slots, the rest being lost to stalls.
  const double lines = layout.tile_m + layout.tile_n;
  const double multiplies = 1.0 * tile_k * layout.tile_m * layout.tile_n / layout.threads();
  const double loads = tile_k * (1.0 * layout.warp_m / patch_m + 2);
  const double copies = tile_k * lines / layout.threads();
  return busy_share * multiplies / (multiplies + loads + 3 * copies + 20);
}

std::vector<Config> tiles() {
  std::vector<Config> all;
  all.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    all.push_back({.tile_m = layout.tile_m,
                   .tile_n = layout.tile_n,
                   .tile_k = tile_k,
                   .stages = layout.stages,
                   .threads = layout.threads(),
                   .shared_bytes = layout.shared_bytes(),
                   .a_reach = Reach::any,
                   .b_reach = Reach::any,
                   .blocks_per_sm = layout.blocks_per_sm,
                   .share_of_peak = static_cast<float>(share_of_peak(layout))});
  }
  return all;
}

class FfmaFamily final : public TiledFamily {
 public:
  FfmaFamily()
      : TiledFamily({.name = "ffma",
                     .dtypes = {f32},
                     .min_architecture = 80,
                     .max_architecture = any_later_architecture,
                     .summation = Summation::scalar,
                     .design = Design::ffma},
                    tiles()) {}

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    return reinterpret_cast<const void*>(kernel_for(config));
  }

 private:
  void launch_jobs(const Config& config, const TileScheduler& scheduler, const Product& product,
                   const LaunchContext& context) const override {
    const auto& [problem, operands] = product;
    const Epilogue epilogue(product);
    runtime::launch(kernel_for(config), {.blocks = scheduler.jobs(), .threads = config.threads},
                    {.scheduler = scheduler,
                     .a = StridedInput(operands.a, problem.m),
                     .b = StridedInput(operands.b.transposed(), problem.n),
                     .k = static_cast<int>(problem.k),
                     .stores_vectors = is_plain(epilogue) && problem.has_aligned_output &&
                                       operands.d.col_stride == 1,
                     .partials = Partials(context.workspace, scheduler),
                     .epilogue = epilogue},
                    context);
  }
};

}  // namespace

void add_families(Families& all, const Format& format) {
  if (!format.is_packed()) all.push_back(std::make_unique<FfmaFamily>());
}

}  // namespace tilewright::simt
