// V05: a transposed tile of A.
//
// In V04 a thread's eight values of A lie in a column, and take eight loads. With the tile stored
// transposed they are neighbours, as those of B are, and take two loads of 16 bytes.
#pragma once

#include "ladder/fetch.cuh"

namespace ladder::v05 {

inline constexpr Shape shape{.m = 128, .n = 128, .k = 8, .threads = 256};
inline constexpr int side = 8;

/// Without it, a column of the tile would lie in one bank, and its stores would conflict.
inline constexpr int padding = 4;

template <class T, int width>
__global__ void __launch_bounds__(shape.threads, 2) transposed_tile(Gemm<T> gemm) {
  alignas(vector_bytes) __shared__ float a[shape.k][shape.m + padding];
  alignas(vector_bytes) __shared__ float b[shape.k][shape.n];
  const int row = threadIdx.x / (shape.n / side) * side;
  const int col = threadIdx.x % (shape.n / side) * side;

  float acc[side][side] = {};
  NextStep<T, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store_transposed(a);
    next.b.store(b);
    __syncthreads();
    next.load(first_k + shape.k);
#pragma unroll 1  // The compiler then reads one k at a time, as written.
    for (int k = 0; k < shape.k; ++k) {
#pragma unroll
      for (int i = 0; i < side; ++i) {
#pragma unroll
        for (int j = 0; j < side; ++j) acc[i][j] += a[k][row + i] * b[k][col + j];
      }
    }
    __syncthreads();
  }
  Epilogue<T, shape>(gemm).template write<width>(
      acc, [&](int i, int j) { return Place{row + i, col + j}; });
}

template <class T, int width>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(transposed_tile<T, width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v05
