// An SM issues one instruction a cycle for each 32 multipliers, so speed is the share of FFMA in
// the main loop, less what register-bank conflicts take. Inputs are copied an element at a time,
// which transposes them for free and lets one kernel serve every layout.
#include "gemm/ffma/kernel.hpp"

#include <cstdlib>

#include "gemm/ffma/layout.hpp"
#include "gemm/partials.hpp"
#include "gemm/patch_writer.cuh"
#include "gemm/tiled_family.hpp"
#include "gpu/launch.hpp"
#include "gpu/ptx/async_copy.cuh"
#include "gpu/ptx/overlap.cuh"

namespace tilewright::ffma {
namespace {

static_assert(patch_m == PatchWriter::rows && patch_n == PatchWriter::cols);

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

struct Params {
  TileSchedule schedule;
  StridedInput a, b;
  int k;
  Partials partials;
  Epilogue epilogue;
};

/// One thread's share in copying step after step of `length` rows of an input.
template <int length, int threads>
class Loader {
 public:
  __device__ Loader(const StridedInput& input, int first_row, const Piece& piece, int k)
      : step_bytes_(input.step_bytes) {
    const CopyPlace place(static_cast<int>(threadIdx.x), threads, input.along_k);
    const int first_k = piece.first_step * tile_k;
    destination_ = ptx::opaque(byte_of(length, place.k, place.first));
    k_left_ = min(k - first_k, piece.steps * tile_k) - place.k;
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      // Rows past the edge repeat the last, which saves a test on each copy. Their sums are unused.
      const int row = min(first_row + place.first + i * spacing, input.length - 1);
      const std::int64_t index = input.operand.index(piece.place.batch, row, first_k + place.k);
      sources_[i] =
          ptx::pinned(static_cast<const std::byte*>(input.operand.data) + index * size_of(f32));
    }
  }

  /// Starts one of `parts` parts of the next step. Past the piece's K it writes zeros.
  __device__ void load(std::uint32_t address, int part = 0, int parts = 1) {
#pragma unroll
    for (int i = 0; i < copies; ++i) {
      if (i * parts / copies != part) continue;
      ptx::copy_word_async(address + destination_ + i * spacing * sizeof(float),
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
struct Factors {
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
__device__ void add_outer_product(float (&sums)[m][n], const float (&a)[m], const float (&b)[n]) {
#pragma unroll
  for (int row = 0; row < m; ++row) {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      const int col = row % 2 == 0 ? i : n - 1 - i;
      sums[row][col] = fmaf(a[row], b[col], sums[row][col]);
    }
  }
}

/// Moves a staged patch to the workspace, in the tensor cores' order.
__device__ void save_patch(const PatchWriter& writer, float4* fragments) {
  const int lane = ptx::lane_index();
  __syncwarp();
#pragma unroll
  for (int i = 0; i < PatchWriter::fragments; ++i) {
    const auto at = [&](int row, int col) {
      return ptx::load_shared_float(writer.address_of(lane / 4 + row, 8 * i + lane % 4 * 2 + col));
    };
    fragments[i * ptx::warp_size + lane] = {at(0, 0), at(0, 1), at(8, 0), at(8, 1)};
  }
  __syncwarp();
}

/// Writes a warp's sums, whose corner is at (`warp_row`, `warp_col`) of the piece's tile.
template <int m, int n>
__device__ void write_sums(const float (&sums)[m][n], const Params& params, const Piece& piece,
                           int warp_row, int warp_col, std::uint32_t scratch) {
  constexpr int across = n / square;
  constexpr int patches = m / square * across;
  const PatchWriter writer(params.epilogue, scratch);
  const int lane = ptx::lane_index();
#pragma unroll 1
  for (int patch = 0; patch < patches; ++patch) {
    // Registers can be named only by constants.
#pragma unroll
    for (int i = 0; i < patches; ++i) {
      if (i != patch) continue;
#pragma unroll
      for (int j = 0; j < square; ++j) {
        const float* line = &sums[i / across * square + j][i % across * square];
        ptx::store_shared(writer.address_of(row_in_patch(lane) + j, col_in_patch(lane)),
                          float4{line[0], line[1], line[2], line[3]});
      }
    }
    const int row = warp_row + patch / across * patch_m;
    const int col = warp_col + patch % across * patch_n;
    if (piece.slot == Piece::whole) {
      writer.write(piece.place.batch, piece.place.row + row, piece.place.col + col,
                   params.epilogue.n);
    } else {
      save_patch(writer, params.partials.fragment(piece.slot, row, col));
    }
  }
}

template <Layout layout>
__device__ void multiply(const Params& params, const Piece& piece, std::uint32_t ring) {
  constexpr int stage_bytes = layout.stage_bytes();
  constexpr int ahead = layout.stages - 1;
  Loader<layout.tile_m, layout.threads()> a_loader(params.a, piece.place.row, piece, params.k);
  Loader<layout.tile_n, layout.threads()> b_loader(params.b, piece.place.col, piece, params.k);
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    a_loader.load(ring + step * stage_bytes);
    b_loader.load(ring + step * stage_bytes + layout.a_bytes());
    ptx::commit_copies();
  }

  const int warp_row = ptx::warp_index() / (layout.tile_n / warp_n) * layout.warp_m;
  const int warp_col = ptx::warp_index() % (layout.tile_n / warp_n) * warp_n;
  const std::uint32_t a_offset =
      ptx::opaque((warp_row + row_in_patch(ptx::lane_index())) * size_of(f32));
  const std::uint32_t b_offset =
      ptx::opaque(layout.a_bytes() + (warp_col + col_in_patch(ptx::lane_index())) * size_of(f32));
  using A = Factors<layout.warp_m / patch_m, patch_m>;
  using B = Factors<warp_n / patch_n, patch_n>;
  A a[2];  // One is read while the other is multiplied.
  B b[2];
  std::uint32_t stage = ring;
  std::uint32_t free_stage = ring + ahead * stage_bytes;
  const auto read = [&](int k) {
    a[k % 2].read(stage + a_offset + k * line_bytes(layout.tile_m));
    b[k % 2].read(stage + b_offset + k * line_bytes(layout.tile_n));
  };

  float sums[A::size][B::size] = {};
  ptx::wait_for_copies<ahead - 1>();
  __syncthreads();
  read(0);
#pragma unroll 1
  for (int step = 0; step < piece.steps; ++step) {
#pragma unroll
    for (int k = 0; k < tile_k; ++k) {
      // One long burst of copies would hold up the reads, but each burst costs three idle slots.
      if (k == 0) a_loader.load(free_stage);
      if (k == 2 || k == 4) b_loader.load(free_stage + layout.a_bytes(), k / 4, 2);
      if (k == tile_k - 1) {
        ptx::commit_copies();
        ptx::wait_for_copies<ahead - 1>();
        __syncthreads();  // The next step has landed, and everyone has read all of this one.
        free_stage = stage;
        stage = stage == ring + ahead * stage_bytes ? ring : stage + stage_bytes;
      }
      read((k + 1) % tile_k);
      add_outer_product(sums, a[k % 2].values, b[k % 2].values);
    }
  }

  ptx::release_next_kernel();
  ptx::wait_for_copies<0>();
  __syncthreads();  // The ring becomes the warps' scratch...
  static_assert(layout.warps() * PatchWriter::scratch_bytes <= layout.shared_bytes());
  write_sums(sums, params, piece, warp_row, warp_col,
             ring + ptx::warp_index() * PatchWriter::scratch_bytes);
  __syncthreads();  // ...and then the next piece's ring.
}

template <int index>
__global__ void __launch_bounds__(layouts[index].threads(), layouts[index].blocks_an_sm)
    ffma_kernel(const __grid_constant__ Params params) {
  constexpr Layout layout = layouts[index];
  // Static, so that the driver leaves the rest to L1, which these copies pass through.
  __shared__ __align__(128) std::byte ring[layout.shared_bytes()];
  ptx::wait_for_previous_kernel();
  params.schedule.for_each_piece(
      static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x),
      [&](const Piece& piece) { multiply<layout>(params, piece, ptx::shared_address(ring)); });
}

runtime::Kernel<Params> kernel_for(const Config& config) {
  return with_layout<layouts>(config, []<class Index>(Index) {
    return runtime::Kernel<Params>(ffma_kernel<Index::value>);
  });
}

}  // namespace

const void* entry_point(const Config& config) {
  return reinterpret_cast<const void*>(kernel_for(config));
}

void launch(const Config& config, const TileSchedule& schedule, const Product& product,
            const LaunchContext& context) {
  const auto& [problem, operands] = product;
  runtime::launch(kernel_for(config), {.blocks = schedule.jobs(), .threads = config.threads},
                  Params{.schedule = schedule,
                         .a = StridedInput(operands.a, problem.m),
                         .b = StridedInput(operands.b.transposed(), problem.n),
                         .k = static_cast<int>(problem.k),
                         .partials = Partials(context.workspace, schedule),
                         .epilogue = Epilogue(product)},
                  context);
}

}  // namespace tilewright::ffma
