// V02: block tiling.
//
// The 32 threads of a row all need the same elements of A, and those of a column the same of B. So
// the block copies a tile of each to shared memory once, and every thread reads it there.
#pragma once

#include "ladder/fetch.cuh"

namespace ladder::v02 {

inline constexpr Shape shape{.m = 32, .n = 32, .k = 32, .threads = 1024};

template <class T, int width>
__global__ void __launch_bounds__(shape.threads) block_tiling(Gemm<T> gemm) {
  alignas(vector_bytes) __shared__ float a[shape.m][shape.k];
  alignas(vector_bytes) __shared__ float b[shape.k][shape.n];
  const int row = threadIdx.x / shape.n;
  const int col = threadIdx.x % shape.n;

  float acc = 0;
  NextStep<T, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store(a);
    next.b.store(b);
    __syncthreads();  // The tiles are complete.
    next.load(first_k + shape.k);
#pragma unroll
    for (int k = 0; k < shape.k; ++k) acc += a[row][k] * b[k][col];
    __syncthreads();  // Nobody needs them any more.
  }
  Epilogue<T, shape>(gemm).write(row, col, acc);
}

template <class T, int width>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(block_tiling<T, width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v02
