// A block streams both inputs through a ring in shared memory, and each warp keeps a square of the
// tile in registers. A kernel holds a main loop for each of the four layouts, which share its
// epilogue: that is most of the code.
#include "gemm/mma/kernel.hpp"

#include "gemm/arithmetic.hpp"
#include "gemm/mma/layout.hpp"
#include "gemm/partials.hpp"
#include "gemm/patch_writer.cuh"
#include "gemm/swizzled_tile.cuh"
#include "gemm/tiled_family.hpp"
#include "gpu/launch.hpp"
#include "gpu/ptx/overlap.cuh"

namespace tilewright::mma {
namespace {

struct Params {
  TileSchedule schedule;
  Input a, b;
  Major a_major, b_major;
  Partials partials;
  Epilogue epilogue;
};

/// A warp's sums, as strips of 16 rows.
template <class Arithmetic, Layout layout>
class Square {
 public:
  __device__ Square()
      : row_(ptx::warp_index() / (layout.tile_n / side) * side),
        col_(ptx::warp_index() % (layout.tile_n / side) * side) {}

  template <Major a_major, Major b_major>
  __device__ void add_products(const Params& params, const Piece& piece, std::uint32_t ring) {
    using ATile = SwizzledTile<a_major, layout.tile_m, tile_k>;
    using BTile = SwizzledTile<b_major, layout.tile_n, tile_k>;
    constexpr int stage_bytes = layout.stage_bytes();
    constexpr int ahead = layout.stages - 1;
    const auto [batch, row, col] = piece.place;
    const int first_k = piece.first_step * tile_k;
    TileLoader<ATile, layout.threads()> a_loader(params.a.window<a_major>(batch, row, first_k));
    TileLoader<BTile, layout.threads()> b_loader(params.b.window<b_major>(batch, col, first_k));
    // Each step commits one group of copies, even an empty one, so that waits can count them.
    const auto load = [&](int step, std::uint32_t stage) {
      if (step < piece.steps) {
        a_loader.load(stage);
        b_loader.load(stage + ATile::bytes);
      }
      ptx::commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < ahead; ++step) load(step, ring + step * stage_bytes);

    // A step has two halves, and one is read while the other is multiplied.
    static_assert(tile_k == 2 * ptx::mma_k);
    Factors first, second;
    std::uint32_t stage = ring;
    std::uint32_t free_stage = ring + ahead * stage_bytes;
    ptx::wait_for_copies<ahead - 1>();
    __syncthreads();
    read<ATile, BTile>(first, stage, 0);
#pragma unroll 1
    for (int step = 0; step < piece.steps; ++step) {
      read<ATile, BTile>(second, stage, ptx::mma_k);
      multiply(first);
      load(step + ahead, free_stage);
      ptx::wait_for_copies<ahead - 1>();
      __syncthreads();  // The next step has landed, and everyone has read all of this one.
      free_stage = stage;
      stage = stage == ring + ahead * stage_bytes ? ring : stage + stage_bytes;
      read<ATile, BTile>(first, stage, 0);
      multiply(second);
    }
  }

  /// The sums wait in shared memory, half at a time. That lets one rolled loop serve every patch,
  /// and frees the registers that the writer needs.
  __device__ void write(const Params& params, const Piece& piece, std::uint32_t scratch) const {
    constexpr int across = side / PatchWriter::cols;
    constexpr int half = strips / 2 * across;
    const PatchWriter writer(params.epilogue, scratch);
    const std::uint32_t shelf =
        scratch + PatchWriter::scratch_bytes + ptx::lane_index() * sizeof(float4);
    shelve(0, shelf);
#pragma unroll 1
    for (int patch = 0; patch < 2 * half; ++patch) {
      if (patch == half) shelve(strips / 2, shelf);
      const auto fragment = [&](int i) {
        return ptx::load_shared(shelf +
                                (patch % half * PatchWriter::fragments + i) * fragment_bytes);
      };
      const int row = row_ + patch / across * PatchWriter::rows;
      const int col = col_ + patch % across * PatchWriter::cols;
      if (piece.slot == Piece::whole) {
        writer.write_strip<PatchWriter::cols>(piece.place.batch, piece.place.row + row,
                                              piece.place.col + col, fragment);
      } else {
        float4* partials = params.partials.fragment(piece.slot, row, col) + ptx::lane_index();
#pragma unroll
        for (int i = 0; i < PatchWriter::fragments; ++i) partials[i * ptx::warp_size] = fragment(i);
      }
    }
  }

  static constexpr int scratch_bytes =
      PatchWriter::scratch_bytes + layout.warp_mn * layout.warp_mn / 2 * sizeof(float);

 private:
  static constexpr int side = layout.warp_mn;
  static constexpr int strips = side / 16;
  static constexpr int fragment_bytes = ptx::warp_size * sizeof(float4);

  /// Each lane reads back only what it has stored.
  __device__ void shelve(int first_strip, std::uint32_t shelf) const {
    constexpr int fragments = side / 8;
#pragma unroll
    for (int i = 0; i < strips / 2 * fragments; ++i) {
      ptx::store_shared(shelf + i * fragment_bytes,
                        sums_[first_strip + i / fragments].fragment(i % fragments));
    }
  }

  struct Factors {
    ptx::Quarters<ptx::Side::left> a[strips];
    ptx::Quarters<ptx::Side::right> b[strips];
  };

  template <class ATile, class BTile>
  __device__ void read(Factors& factors, std::uint32_t stage, int k) const {
#pragma unroll
    for (int i = 0; i < strips; ++i) {
      factors.a[i] = ATile::template read<ptx::Side::left>(stage, row_ + 16 * i, k);
      factors.b[i] = BTile::template read<ptx::Side::right>(stage + ATile::bytes, col_ + 16 * i, k);
    }
  }

  __device__ void multiply(const Factors& factors) {
#pragma unroll
    for (int i = 0; i < strips; ++i) {
#pragma unroll
      for (int j = 0; j < strips; ++j) {
        ptx::mma<Arithmetic::dtype>(sums_[i], 16 * j, factors.a[i], factors.b[j]);
      }
    }
  }

  int row_, col_;  ///< Its corner in the tile.
  ptx::Sums<Arithmetic::accumulate, side> sums_[strips] = {};
};

template <class Arithmetic, int index>
__global__ void __launch_bounds__(layouts[index].threads(), layouts[index].blocks_an_sm)
    mma_kernel(const __grid_constant__ Params params) {
  constexpr Layout layout = layouts[index];
  constexpr int scratch_bytes = Square<Arithmetic, layout>::scratch_bytes;
  static_assert(layout.warps() * scratch_bytes <= layout.shared_bytes());
  extern __shared__ __align__(128) std::byte memory[];
  const std::uint32_t ring = ptx::shared_address(memory);
  ptx::wait_for_previous_kernel();
  params.schedule.for_each_piece(
      static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x), [&](const Piece& piece) {
        Square<Arithmetic, layout> square;
        with_constant<Major::k, Major::mn>(params.a_major, [&]<class A>(A) {
          with_constant<Major::k, Major::mn>(params.b_major, [&]<class B>(B) {
            square.template add_products<A::value, B::value>(params, piece, ring);
          });
        });
        ptx::release_next_kernel();
        __syncthreads();  // The ring becomes the warps' scratch...
        square.write(params, piece, ring + ptx::warp_index() * scratch_bytes);
        __syncthreads();  // ...and then the next piece's ring.
      });
}

runtime::Kernel<Params> kernel_for(const Config& config, const Problem& problem) {
  return with_arithmetic(problem, [&]<class Arithmetic>(Arithmetic) {
    return with_layout<layouts>(config, []<class Index>(Index) {
      return runtime::Kernel<Params>(mma_kernel<Arithmetic, Index::value>);
    });
  });
}

}  // namespace

const void* entry_point(const Config& config) {
  return reinterpret_cast<const void*>(kernel_for(config, {.dtype = f16}));
}

void launch(const Config& config, const TileSchedule& schedule, const Product& product,
            const LaunchContext& context) {
  const auto& [problem, operands] = product;
  runtime::launch(
      kernel_for(config, problem),
      {.blocks = schedule.jobs(), .threads = config.threads, .shared_bytes = config.shared_bytes},
      Params{.schedule = schedule,
             .a = Input(operands.a, problem.a_major, problem.m, problem.k),
             .b = Input(operands.b.transposed(), problem.b_major, problem.n, problem.k),
             .a_major = problem.a_major,
             .b_major = problem.b_major,
             .partials = Partials(context.workspace, schedule),
             .epilogue = Epilogue(product)},
      context);
}

}  // namespace tilewright::mma
