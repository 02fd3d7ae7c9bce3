// V06: warp tiling.
//
// Shared memory serves a warp, not a thread. V05's warps are strips of 16 x 128, whose lanes read B
// 32 bytes apart and so have bank conflicts. Here a warp has a square of 64 x 64, which needs the
// fewest values for its accumulators. It covers that in subtiles, in each of which its lanes read
// one contiguous run of A and one of B.
#pragma once

#include "ladder/fetch.cuh"

namespace ladder::v06 {

inline constexpr Shape shape{.m = 128, .n = 128, .k = 16, .threads = 128};
inline constexpr int padding = 4;
inline constexpr int warp_side = 64;

/// A subtile is 4 x 8 lanes, each with 4 x 4 accumulators.
inline constexpr int side = 4;
inline constexpr int subtile_m = 4 * side;
inline constexpr int subtile_n = 8 * side;
inline constexpr int thread_m = warp_side / subtile_m * side;
inline constexpr int thread_n = warp_side / subtile_n * side;

/// How far a thread's row `i` and column `j` are from its first.
__device__ constexpr int down(int i) { return i / side * subtile_m + i % side; }
__device__ constexpr int across(int j) { return j / side * subtile_n + j % side; }

template <class T, int width>
__global__ void __launch_bounds__(shape.threads, 2) warp_tiling(Gemm<T> gemm) {
  alignas(vector_bytes) __shared__ float a[shape.k][shape.m + padding];
  alignas(vector_bytes) __shared__ float b[shape.k][shape.n];
  const int warp = threadIdx.x / warp_size;
  const int lane = threadIdx.x % warp_size;
  const int row = warp / (shape.n / warp_side) * warp_side + lane / (subtile_n / side) * side;
  const int col = warp % (shape.n / warp_side) * warp_side + lane % (subtile_n / side) * side;

  float acc[thread_m][thread_n] = {};
  NextStep<T, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store_transposed(a);
    next.b.store(b);
    __syncthreads();
    next.load(first_k + shape.k);
#pragma unroll 8
    for (int k = 0; k < shape.k; ++k) {
#pragma unroll
      for (int i = 0; i < thread_m; ++i) {
#pragma unroll
        for (int j = 0; j < thread_n; ++j) acc[i][j] += a[k][row + down(i)] * b[k][col + across(j)];
      }
    }
    __syncthreads();
  }
  Epilogue<T, shape>(gemm).template write<width == 1 ? 1 : side>(
      acc, [&](int i, int j) { return Place{row + down(i), col + across(j)}; });
}

template <class T, int width>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(warp_tiling<T, width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v06
