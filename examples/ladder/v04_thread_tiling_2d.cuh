// V04: 2-D thread tiling.
//
// A thread computes a square of 8 x 8. For each k it reads eight values of A and eight of B, and
// adds their outer product: four multiply-adds for each value read, where V03 has less than one.
#pragma once

#include "ladder/fetch.cuh"

namespace ladder::v04 {

inline constexpr Shape shape{.m = 128, .n = 128, .k = 8, .threads = 256};
inline constexpr int side = 8;

template <class T, int width>
__global__ void __launch_bounds__(shape.threads, 2) thread_tiling_2d(Gemm<T> gemm) {
  alignas(vector_bytes) __shared__ float a[shape.m][shape.k];
  alignas(vector_bytes) __shared__ float b[shape.k][shape.n];
  const int row = threadIdx.x / (shape.n / side) * side;
  const int col = threadIdx.x % (shape.n / side) * side;

  float acc[side][side] = {};
  NextStep<T, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store(a);
    next.b.store(b);
    __syncthreads();
    next.load(first_k + shape.k);
#pragma unroll 1  // The compiler then reads one k at a time, as written.
    for (int k = 0; k < shape.k; ++k) {
#pragma unroll
      for (int i = 0; i < side; ++i) {
#pragma unroll
        for (int j = 0; j < side; ++j) acc[i][j] += a[row + i][k] * b[k][col + j];
      }
    }
    __syncthreads();
  }
  Epilogue<T, shape>(gemm).template write<width>(
      acc, [&](int i, int j) { return Place{row + i, col + j}; });
}

template <class T, int width>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(thread_tiling_2d<T, width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v04
