// V01: coalesced loads.
//
// Only the first two lines of the kernel change. A warp's lanes now lie along a row, so they all
// read the same element of A, and 32 neighbours in B that fill their sectors.
#pragma once

#include "ladder/tile.cuh"

namespace ladder::v01 {

inline constexpr Shape shape{.m = 32, .n = 32, .k = 1, .threads = 1024};

template <class T>
__global__ void __launch_bounds__(shape.threads) coalesced(Gemm<T> gemm) {
  const int row = threadIdx.x / shape.n;
  const int col = threadIdx.x % shape.n;

  const Corner corner = corner_of_block<shape>(gemm);
  if (corner.row + row >= gemm.c.rows || corner.col + col >= gemm.c.cols) return;
  float acc = 0;
  for (std::int64_t k = 0; k < gemm.depth(); ++k) {
    const float a = gemm.a(corner.row + row, k);
    const float b = gemm.b(k, corner.col + col);
    acc += a * b;
  }
  Epilogue<T, shape>(gemm).write(row, col, acc);
}

template <class T>
cudaError_t run(const Gemm<T>& gemm, cudaStream_t stream) {
  return launch(coalesced<T>, shape, 0, stream, gemm);
}

}  // namespace ladder::v01
