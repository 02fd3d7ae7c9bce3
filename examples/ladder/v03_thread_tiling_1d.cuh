// V03: 1-D thread tiling.
//
// V02 reads two values from shared memory for each multiply-add, and waits for little else. Here a
// thread computes a column of eight elements, so a value of B in a register serves eight times.
#pragma once

#include "ladder/fetch.cuh"

namespace ladder::v03 {

inline constexpr Shape shape{.m = 64, .n = 64, .k = 16, .threads = 512};
inline constexpr int thread_m = 8;

template <class T, int width>
__global__ void __launch_bounds__(shape.threads, 2) thread_tiling_1d(Gemm<T> gemm) {
  alignas(vector_bytes) __shared__ float a[shape.m][shape.k];
  alignas(vector_bytes) __shared__ float b[shape.k][shape.n];
  const int row = threadIdx.x / shape.n * thread_m;
  const int col = threadIdx.x % shape.n;

  float acc[thread_m] = {};
  NextStep<T, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store(a);
    next.b.store(b);
    __syncthreads();
    next.load(first_k + shape.k);
#pragma unroll 4
    for (int k = 0; k < shape.k; ++k) {
      const float b_value = b[k][col];
#pragma unroll
      for (int i = 0; i < thread_m; ++i) acc[i] += a[row + i][k] * b_value;
    }
    __syncthreads();
  }

  const Epilogue<T, shape> epilogue(gemm);
#pragma unroll
  for (int i = 0; i < thread_m; ++i) epilogue.write(row + i, col, acc[i]);
}

template <class T, int width>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(thread_tiling_1d<T, width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v03
