// What every rung shares: a block for each tile of C, and the care that a matrix's edges need.
#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <cstdint>

#include "ladder/ladder.hpp"

namespace ladder {

inline constexpr int warp_size = 32;

template <class T>
inline constexpr int vector_width = vector_bytes / sizeof(T);

/// Neighbouring elements. Their alignment lets the compiler move them as vectors.
template <class T, int width>
struct alignas(width < vector_width<T> ? width * sizeof(T) : vector_bytes) Pack {
  T values[width];
};

__host__ __device__ constexpr std::int64_t ceil_div(std::int64_t a, int b) {
  return (a + b - 1) / b;
}

/// A block of `threads` computes `m` x `n` elements of C, in steps of `k`.
struct Shape {
  int m, n, k, threads;
};

/// The grid has one dimension, as the other two end at 65,535.
template <class T, class... Maps>
cudaError_t launch(void (*kernel)(Gemm<T>, Maps...), Shape shape, int shared_bytes,
                   cudaStream_t stream, const Gemm<T>& gemm, const Maps&... maps) {
  const std::int64_t blocks = ceil_div(gemm.c.rows, shape.m) * ceil_div(gemm.c.cols, shape.n);
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  if (shared_bytes > 0) {  // More than 48 KB must be asked for.
    const cudaError_t status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    if (status != cudaSuccess) return status;
  }
  const cudaLaunchConfig_t config{.gridDim = dim3(blocks),
                                  .blockDim = dim3(shape.threads),
                                  .dynamicSmemBytes = static_cast<std::size_t>(shared_bytes),
                                  .stream = stream};
  return cudaLaunchKernelEx(&config, kernel, gemm, maps...);
}

struct Corner {
  std::int64_t row, col;
};

/// Where this block's tile of C starts.
template <Shape shape, class T>
__device__ Corner corner_of_block(const Gemm<T>& gemm) {
  const auto across = static_cast<unsigned>(ceil_div(gemm.c.cols, shape.n));
  return {std::int64_t{blockIdx.x / across} * shape.m, std::int64_t{blockIdx.x % across} * shape.n};
}

/// A tile in global memory, which may hang over its matrix's edges. Its own indices fit 32 bits.
template <class T, int rows, int cols>
class Window {
 public:
  __device__ Window(const Matrix<T>& matrix, Corner corner)
      : inside_{&matrix(corner.row, corner.col), matrix.rows - corner.row, matrix.cols - corner.col,
                matrix.pitch},
        is_aligned_(matrix.is_aligned()) {}

  __device__ T& operator()(int row, int col) const { return inside_(row, col); }

  [[nodiscard]] __device__ bool contains(int row, int col) const {
    return row < at_most(inside_.rows, rows) && col < at_most(inside_.cols, cols);
  }

  /// Zeros add nothing to a dot product, so the arithmetic need not know about edges.
  [[nodiscard]] __device__ auto value_or_zero(int row, int col) const {
    return contains(row, col) ? inside_(row, col) : T{};
  }

  /// Whether all of it can be moved in packs of `width`, with no checks. A block's threads agree.
  [[nodiscard]] __device__ bool is_whole(int width) const {
    return inside_.rows >= rows && inside_.cols >= cols && (width == 1 || is_aligned_);
  }

 private:
  static __device__ int at_most(std::int64_t size, int limit) {
    return size < limit ? static_cast<int>(size) : limit;
  }

  Matrix<T> inside_;
  bool is_aligned_;
};

/// Within a tile.
struct Place {
  int row, col;
};

/// Where the tensor cores put accumulator `i` of this lane's four in a 16 x 8 fragment.
__device__ inline Place place_in_fragment(int i) {
  const int lane = threadIdx.x % warp_size;
  return {i / 2 * 8 + lane / 4, lane % 4 * 2 + i % 2};
}

/// The epilogue, which scales the accumulators and stores this block's tile of C.
template <class T, Shape shape>
class Epilogue {
 public:
  explicit __device__ Epilogue(const Gemm<T>& gemm)
      : c_(gemm.c, corner_of_block<shape>(gemm)), alpha_(gemm.alpha), beta_(gemm.beta) {}

  __device__ void write(int row, int col, float acc) const {
    if (c_.contains(row, col)) write_pack<1>(row, col, &acc);
  }

  /// `place(i, j)` says where `acc[i][j]` goes. Along j, each `run` of them are neighbours.
  template <int run, int m, int n>
  __device__ void write(const float (&acc)[m][n], auto place) const {
    const auto for_each = [&](int step, auto write_at) {
#pragma unroll
      for (int i = 0; i < m; ++i) {
#pragma unroll
        for (int j = 0; j < n; j += step) write_at(place(i, j), &acc[i][j]);
      }
    };
    if (run > 1 && c_.is_whole(run)) {
      for_each(run, [&](Place at, const float* first) { write_pack<run>(at.row, at.col, first); });
    } else {
      for_each(1, [&](Place at, const float* value) { write(at.row, at.col, *value); });
    }
  }

 private:
  template <int width>
  __device__ void write_pack(int row, int col, const float* acc) const {
    auto& in_c = reinterpret_cast<Pack<T, width>&>(c_(row, col));
    Pack<T, width> pack{};
    if (beta_ != 0) pack = in_c;  // Or else C may hold NaN, which a beta of 0 would keep.
#pragma unroll
    for (int i = 0; i < width; ++i) {
      pack.values[i] = T(alpha_ * acc[i] + beta_ * static_cast<float>(pack.values[i]));
    }
    in_c = pack;
  }

  Window<T, shape.m, shape.n> c_;
  float alpha_, beta_;
};

}  // namespace ladder
