// V08: mma.sync, fed by a pipeline of asynchronous copies into swizzled tiles.
//
// The tensor cores finish a step sooner than memory answers, and V07 has no registers to fetch
// further ahead. cp.async needs none: it fills pipeline stages in shared memory, two steps ahead.
// Unlike WMMA, ldmatrix takes an address for each row, so a swizzle can replace the padding; and
// mma.sync says which lane has which accumulator, so they go straight to C.
#include "ladder/ptx_ampere.cuh"
#include "ladder/tile.cuh"

namespace ladder::v08 {
namespace {

constexpr Shape shape{.m = 128, .n = 128, .k = 64, .threads = 128};
constexpr int stages = 3;
constexpr int warp_side = 64;
constexpr int width = vector_width<__half>;

/// ldmatrix reads a vector from each of eight rows, which would all lie in the same banks. So each
/// of those rows keeps its vectors in a different order.
template <int rows, int cols>
class SwizzledTile {
 public:
  __device__ __half* at(unsigned row, unsigned col) {
    return &values_[row][col ^ (row % 8 * width)];
  }

  __device__ void start_copy(const Window<const __half, rows, cols>& tile) {
    if (tile.is_whole(width)) {
      const int row = threadIdx.x / (cols / width);
      const int col = threadIdx.x % (cols / width) * width;
#pragma unroll
      for (int i = 0; i < rows; i += shape.threads / (cols / width)) {
        ptx::cp_async(at(row, col) + i * cols, &tile(row + i, col));
      }
    } else {  // cp.async needs aligned addresses.
#pragma unroll 1
      for (int i = threadIdx.x; i < rows * cols; i += shape.threads) {
        *at(i / cols, i % cols) = tile.value_or_zero(i / cols, i % cols);
      }
    }
  }

 private:
  static_assert(shape.threads / (cols / width) % 8 == 0, "a thread's rows have the same swizzle");

  __half values_[rows][cols];
};

struct Stage {
  SwizzledTile<shape.m, shape.k> a;
  SwizzledTile<shape.k, shape.n> b;
};

using Pipeline = Stage[stages];

/// A warp's square is made of fragments of 16 x 8, and a lane has four accumulators of each.
constexpr int down = warp_side / 16;
constexpr int across = warp_side / 8;
using Accumulators = float[down * across][4];

/// Adds a step to the accumulators of the warp whose corner is at (`row`, `col`).
__device__ void multiply(Accumulators& acc, Stage& stage, int row, int col) {
  // This lane's row of a 16 x 16 block, for ldmatrix.
  const int lane_row = threadIdx.x % 16;
  const int lane_col = threadIdx.x % warp_size / 16 * 8;
#pragma unroll
  for (int k = 0; k < shape.k; k += 16) {
    std::uint32_t a[down][4];
    std::uint32_t b[down][4];  // Each serves two fragments.
#pragma unroll
    for (int i = 0; i < down; ++i) {
      ptx::ldmatrix(a[i], stage.a.at(row + 16 * i + lane_row, k + lane_col));
      ptx::ldmatrix_transposed(b[i], stage.b.at(k + lane_row, col + 16 * i + lane_col));
    }
#pragma unroll
    for (int i = 0; i < down; ++i) {
#pragma unroll
      for (int j = 0; j < across; ++j) ptx::mma(acc[i * across + j], a[i], &b[j / 2][j % 2 * 2]);
    }
  }
}

__global__ void __launch_bounds__(shape.threads, 2) mma_pipeline(Gemm<__half> gemm) {
  auto& pipeline = ptx::dynamic_shared<Pipeline>();
  const Corner corner = corner_of_block<shape>(gemm);
  const auto start_copies = [&](Stage& stage, std::int64_t first_k) {
    if (first_k < gemm.depth()) {
      stage.a.start_copy({gemm.a, {corner.row, first_k}});
      stage.b.start_copy({gemm.b, {first_k, corner.col}});
    }
    ptx::cp_async_commit();  // Even with no copies, as the wait counts groups.
  };
  const int warp = threadIdx.x / warp_size;
  const int row = warp / (shape.n / warp_side) * warp_side;
  const int col = warp % (shape.n / warp_side) * warp_side;

  constexpr int ahead = stages - 1;
#pragma unroll 1
  for (int stage = 0; stage < ahead; ++stage) start_copies(pipeline[stage], stage * shape.k);

  Accumulators acc = {};
  int stage = 0;
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    ptx::cp_async_wait<ahead - 1>();
    __syncthreads();  // This step has landed, and nobody needs the last one any more.
    start_copies(pipeline[(stage + ahead) % stages], first_k + ahead * shape.k);
    multiply(acc, pipeline[stage], row, col);
    stage = (stage + 1) % stages;
  }

  Epilogue<__half, shape>(gemm).write<2>(acc, [&](int fragment, int i) {
    const Place place = place_in_fragment(i);
    return Place{row + fragment / across * 16 + place.row, col + fragment % across * 8 + place.col};
  });
}

}  // namespace

cudaError_t run(const Gemm<__half>& gemm, cudaStream_t stream) {
  return launch(mma_pipeline, shape, sizeof(Pipeline), stream, gemm);
}

}  // namespace ladder::v08
