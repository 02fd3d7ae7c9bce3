// V07: the tensor cores, through WMMA.
//
// V06's subtiles become fragments of 16 x 16, which a warp loads and multiplies as a whole. The
// tiles stay in f16. Which lane holds which accumulator is not specified, so the epilogue passes
// them through shared memory.
#pragma once

#include <mma.h>

#include "ladder/fetch.cuh"

namespace ladder::v07 {

namespace wmma = nvcuda::wmma;

inline constexpr Shape shape{.m = 128, .n = 128, .k = 32, .threads = 256};
inline constexpr int side = 16;
inline constexpr int fragments_m = 4;  ///< Of a warp.
inline constexpr int fragments_n = 2;

/// The padding puts eight rows in eight different groups of banks.
inline constexpr int a_pitch = shape.k + 8;
inline constexpr int b_pitch = shape.n + 8;

template <class Role>
using Operand = wmma::fragment<Role, side, side, side, __half, wmma::row_major>;
using Accumulators = wmma::fragment<wmma::accumulator, side, side, side, float>;

template <int width>
__global__ void __launch_bounds__(shape.threads) tensor_cores(Gemm<__half> gemm) {
  alignas(32) __shared__ __half a[shape.m][a_pitch];
  alignas(32) __shared__ __half b[shape.k][b_pitch];
  alignas(32) __shared__ float outgoing[shape.threads / warp_size][side * side];
  constexpr int warps_across = shape.n / (fragments_n * side);
  const int warp = threadIdx.x / warp_size;
  const int row = warp / warps_across * fragments_m * side;
  const int col = warp % warps_across * fragments_n * side;

  Accumulators acc[fragments_m][fragments_n];
#pragma unroll
  for (auto& line : acc) {
#pragma unroll
    for (Accumulators& fragment : line) wmma::fill_fragment(fragment, 0.0F);
  }

  NextStep<__half, shape, width> next(gemm);
  for (std::int64_t first_k = 0; first_k < gemm.depth(); first_k += shape.k) {
    next.a.store(a);
    next.b.store(b);
    __syncthreads();
    next.load(first_k + shape.k);
#pragma unroll
    for (int k = 0; k < shape.k; k += side) {
      Operand<wmma::matrix_b> right[fragments_n];
#pragma unroll
      for (int j = 0; j < fragments_n; ++j) {
        wmma::load_matrix_sync(right[j], &b[k][col + j * side], b_pitch);
      }
#pragma unroll
      for (int i = 0; i < fragments_m; ++i) {
        Operand<wmma::matrix_a> left;
        wmma::load_matrix_sync(left, &a[row + i * side][k], a_pitch);
#pragma unroll
        for (int j = 0; j < fragments_n; ++j) wmma::mma_sync(acc[i][j], left, right[j], acc[i][j]);
      }
    }
    __syncthreads();
  }

  const Epilogue<__half, shape> epilogue(gemm);
#pragma unroll
  for (int i = 0; i < fragments_m; ++i) {
#pragma unroll
    for (int j = 0; j < fragments_n; ++j) {
      wmma::store_matrix_sync(outgoing[warp], acc[i][j], side, wmma::mem_row_major);
      __syncwarp();
#pragma unroll 1
      for (int e = threadIdx.x % warp_size; e < side * side; e += warp_size) {
        epilogue.write(row + i * side + e / side, col + j * side + e % side, outgoing[warp][e]);
      }
      __syncwarp();
    }
  }
}

template <int width>
cudaError_t run(const Gemm<__half>& gemm, cudaStream_t stream) {
  return launch(tensor_cores<width>, shape, 0, stream, gemm);
}

}  // namespace ladder::v07
