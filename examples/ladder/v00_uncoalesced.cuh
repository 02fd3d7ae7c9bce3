// V00: a thread for each element of C.
//
// A warp's lanes take 32 different rows. Memory is read in sectors of 32 bytes, so each load from A
// touches 32 sectors, and uses one element of each.
#pragma once

#include "ladder/tile.cuh"

namespace ladder::v00 {

inline constexpr Shape shape{.m = 32, .n = 32, .k = 1, .threads = 1024};

template <class T>
__global__ void __launch_bounds__(shape.threads) uncoalesced(Gemm<T> gemm) {
  const int row = threadIdx.x % shape.m;
  const int col = threadIdx.x / shape.m;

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
  return launch(uncoalesced<T>, shape, 0, stream, gemm);
}

}  // namespace ladder::v00
