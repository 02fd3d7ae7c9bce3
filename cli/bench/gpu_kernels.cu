#include <algorithm>
#include <cstdint>

#include "bench/buffer.hpp"
#include "bench/cuda.hpp"
#include "bench/data_kernels.hpp"

namespace tilewright::cli {
namespace {

// A block of the reference is `side` by `side` threads, each with `patch` by `patch` elements.
constexpr int side = 16;
constexpr int patch = 4;
constexpr int threads = side * side;
constexpr int tile = side * patch;
constexpr int depth = 16;

// Every kernel strides over its work, so that no size meets a limit of the grid.
unsigned grid_for(std::int64_t blocks) {
  return static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 16));
}

__host__ __device__ std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return (a + b - 1) / b;
}

__device__ std::int64_t first_index() { return (std::int64_t{blockIdx.x} * threads) + threadIdx.x; }

__device__ std::int64_t index_step() { return std::int64_t{gridDim.x} * threads; }

__global__ void fill_kernel(void* data, Copies copies, std::uint64_t seed) {
  for (std::int64_t i = first_index(); i < copies.size; i += index_step()) {
    copies.store(data, i, normal(seed, i));
  }
}

using Panel = double[depth][tile + 1];  // Padded against bank conflicts.

__device__ void load_panel(Panel& panel, const Matrix& matrix, std::int64_t first,
                           std::int64_t first_k) {
  const bool along_k = matrix.col_stride == 1;
  for (int i = static_cast<int>(threadIdx.x); i < tile * depth; i += threads) {
    const int r = along_k ? i / depth : i % tile;
    const int c = along_k ? i % depth : i / tile;
    const std::int64_t row = first + r;
    const std::int64_t col = first_k + c;
    const std::int64_t index = (row * matrix.row_stride) + (col * matrix.col_stride);
    const bool inside = row < matrix.rows && col < matrix.cols;
    panel[c][r] = inside ? load_element(matrix.data, matrix.dtype, index) : 0;
  }
}

__device__ void reference_tile(const Matrix& x, const Matrix& y, std::int64_t first_row,
                               std::int64_t first_col, Expected* expected) {
  __shared__ Panel xs;
  __shared__ Panel ys;
  const int r = static_cast<int>(threadIdx.x) / side;
  const int c = static_cast<int>(threadIdx.x) % side;
  Expected sums[patch * patch];
  for (std::int64_t first_k = 0; first_k < x.cols; first_k += depth) {
    load_panel(xs, x, first_row, first_k);
    load_panel(ys, y, first_col, first_k);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < depth; ++k) {
#pragma unroll
      for (int i = 0; i < patch * patch; ++i) {
        sums[i].add(xs[k][r + (i / patch * side)], ys[k][c + (i % patch * side)]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < patch * patch; ++i) {
    const std::int64_t row = first_row + (r + (i / patch * side));
    const std::int64_t col = first_col + (c + (i % patch * side));
    if (row < x.rows && col < y.rows) expected[(row * y.rows) + col] = sums[i];
  }
}

__global__ __launch_bounds__(threads) void reference_kernel(Matrix x, Matrix y,
                                                            Expected* expected) {
  const std::int64_t across = ceil_div(y.rows, tile);
  for (std::int64_t i = blockIdx.x; i < ceil_div(x.rows, tile) * across; i += gridDim.x) {
    reference_tile(x, y, i / across * tile, i % across * tile, expected);
  }
}

__global__ void compare_kernel(Matrix d, const Expected* expected, Tolerance tolerance,
                               Mismatches* mismatches) {
  for (std::int64_t i = first_index(); i < d.rows * d.cols; i += index_step()) {
    if (tolerance.admits(load_element(d.data, d.dtype, i), expected[i])) continue;
    atomicAdd(&mismatches->count, 1ULL);
    atomicMin(&mismatches->first, static_cast<decltype(mismatches->first)>(i));
  }
}

__device__ unsigned spacer_launches;

__global__ void spacer_kernel() { atomicAdd(&spacer_launches, 1U); }

void fill_normal(void* data, const Copies& copies, std::uint64_t seed) {
  fill_kernel<<<grid_for(ceil_div(copies.size, threads)), threads, 0, stream()>>>(data, copies,
                                                                                  seed);
  check(cudaGetLastError());
}

void reference(const Matrix& x, const Matrix& y, Expected* expected) {
  const unsigned grid = grid_for(ceil_div(x.rows, tile) * ceil_div(y.rows, tile));
  reference_kernel<<<grid, threads, 0, stream()>>>(x, y, expected);
  check(cudaGetLastError());
}

Mismatches compare(const Matrix& d, const Expected* expected, const Tolerance& tolerance) {
  static const Buffer tally(d.device, sizeof(Mismatches));
  Mismatches mismatches;
  check(cudaMemcpyAsync(tally.data(), &mismatches, sizeof mismatches, cudaMemcpyHostToDevice,
                        stream()));
  compare_kernel<<<grid_for(ceil_div(d.rows * d.cols, threads)), threads, 0, stream()>>>(
      d, expected, tolerance, reinterpret_cast<Mismatches*>(tally.data()));
  check(cudaGetLastError());
  tally.read(0, &mismatches, sizeof mismatches);
  return mismatches;
}

}  // namespace

DataKernels gpu_kernels() { return {fill_normal, reference, compare}; }

void launch_spacer() {
  spacer_kernel<<<1, 1, 0, stream()>>>();
  check(cudaGetLastError());
}

}  // namespace tilewright::cli
