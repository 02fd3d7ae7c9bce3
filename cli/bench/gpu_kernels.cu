#include <algorithm>
#include <cstdint>

#include "api/internal.hpp"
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

__device__ std::int64_t first_index() { return (std::int64_t{blockIdx.x} * threads) + threadIdx.x; }

__device__ std::int64_t index_step() { return std::int64_t{gridDim.x} * threads; }

__global__ void fill_kernel(void* data, DType dtype, std::int64_t size, std::uint64_t seed) {
  for (std::int64_t i = first_index(); i < size; i += index_step()) {
    store_input(data, dtype, i, normal(seed, i));
  }
}

using Panel = double[depth][tile + 1];  // Padded against bank conflicts.

// Carries the panels of one tile's rows to shared memory through registers, so that the next
// panel's loads are in flight during this panel's arithmetic.
class PanelLoader {
 public:
  __device__ PanelLoader(const Matrix& matrix, std::int64_t batch, std::int64_t first_row)
      : matrix_(matrix), start_(batch * matrix.batch_stride), first_row_(first_row) {}

  __device__ void fetch(std::int64_t first_k) {
#pragma unroll
    for (int i = 0; i < share; ++i) {
      const std::int64_t row = first_row_ + row_of(i);
      const std::int64_t col = first_k + k_of(i);
      const std::int64_t index = start_ + (row * matrix_.row_stride) + (col * matrix_.col_stride);
      const bool inside = row < matrix_.rows && col < matrix_.cols;
      bits_[i] = inside ? bits_at(index) : 0;
    }
  }

  __device__ void deposit(Panel& panel) const {
#pragma unroll
    for (int i = 0; i < share; ++i) panel[k_of(i)][row_of(i)] = value_of(bits_[i]);
  }

 private:
  static constexpr int share = tile * depth / threads;

  __device__ static int element(int i) { return static_cast<int>(threadIdx.x) + (i * threads); }
  [[nodiscard]] __device__ int row_of(int i) const {
    return matrix_.col_stride == 1 ? element(i) / depth : element(i) % tile;
  }
  [[nodiscard]] __device__ int k_of(int i) const {
    return matrix_.col_stride == 1 ? element(i) % depth : element(i) / tile;
  }

  [[nodiscard]] __device__ std::uint32_t bits_at(std::int64_t index) const {
    return matrix_.dtype == e4m3 ? static_cast<const std::uint8_t*>(matrix_.data)[index]
                                 : load_bits(matrix_.data, matrix_.dtype, index);
  }
  [[nodiscard]] __device__ float value_of(std::uint32_t bits) const {
    return matrix_.dtype == e4m3 ? from_e4m3(static_cast<std::uint8_t>(bits))
                                 : from_bits(bits, matrix_.dtype);
  }

  const Matrix& matrix_;
  std::int64_t start_;
  std::int64_t first_row_;
  std::uint32_t bits_[share]{};
};

__global__ __launch_bounds__(threads, 2) void reference_kernel(const __grid_constant__ Matrix x,
                                                               const __grid_constant__ Matrix y,
                                                               double scale, Expected* expected) {
  __shared__ Panel xs;
  __shared__ Panel ys;
  const int r = static_cast<int>(threadIdx.x) / side;
  const int c = static_cast<int>(threadIdx.x) % side;
  const std::int64_t down = ceil_div(x.rows, tile);
  const std::int64_t across = ceil_div(y.rows, tile);
  for (std::int64_t index = blockIdx.x; index < x.batch * down * across; index += gridDim.x) {
    const std::int64_t batch = index / down / across;
    const std::int64_t first_row = index % down * tile;
    const std::int64_t first_col = index / down % across * tile;
    PanelLoader x_loader(x, batch, first_row);
    PanelLoader y_loader(y, batch, first_col);
    x_loader.fetch(0);
    y_loader.fetch(0);

    Expected sums[patch * patch];
    for (std::int64_t first_k = 0; first_k < x.cols; first_k += depth) {
      x_loader.deposit(xs);
      y_loader.deposit(ys);
      __syncthreads();
      x_loader.fetch(first_k + depth);
      y_loader.fetch(first_k + depth);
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
      if (row >= x.rows || col >= y.rows) continue;
      expected[(((batch * x.rows) + row) * y.rows) + col] = sums[i].times(scale);
    }
  }
}

__global__ void finish_kernel(ExactEpilogue epilogue, Expected* expected, std::int64_t size) {
  for (std::int64_t i = first_index(); i < size; i += index_step()) {
    expected[i] = epilogue.finished(expected[i], i);
  }
}

__global__ void compare_kernel(Matrix d, const Expected* expected, Tolerance tolerance,
                               Mismatches* mismatches) {
  for (std::int64_t i = first_index(); i < d.batch * d.rows * d.cols; i += index_step()) {
    if (tolerance.admits(load_element(d.data, d.dtype, i), expected[i])) continue;
    atomicAdd(&mismatches->count, 1ULL);
    atomicMin(&mismatches->first, static_cast<decltype(mismatches->first)>(i));
  }
}

// Without a number of blocks the compiler saves registers, and takes the gather's loads in turn.
template <class Loop>
__global__ __launch_bounds__(threads, 4) void loop_kernel(const __grid_constant__ Loop loop) {
  for (std::int64_t i = first_index(); i < loop.size(); i += index_step()) loop(i);
}

__device__ unsigned spacer_launches;

__global__ void spacer_kernel() { atomicAdd(&spacer_launches, 1U); }

void fill_normal(void* data, DType dtype, std::int64_t size, std::uint64_t seed) {
  fill_kernel<<<grid_for(ceil_div(size, threads)), threads, 0, stream()>>>(data, dtype, size, seed);
  check(cudaGetLastError());
}

void reference(const Matrix& x, const Matrix& y, double scale, Expected* expected) {
  const unsigned grid = grid_for(x.batch * ceil_div(x.rows, tile) * ceil_div(y.rows, tile));
  reference_kernel<<<grid, threads, 0, stream()>>>(x, y, scale, expected);
  check(cudaGetLastError());
}

void finish(const ExactEpilogue& epilogue, Expected* expected, std::int64_t size) {
  finish_kernel<<<grid_for(ceil_div(size, threads)), threads, 0, stream()>>>(epilogue, expected,
                                                                             size);
  check(cudaGetLastError());
}

Mismatches compare(const Matrix& d, const Expected* expected, const Tolerance& tolerance) {
  static const Buffer tally(d.device, sizeof(Mismatches));
  Mismatches mismatches;
  check(cudaMemcpyAsync(tally.data(), &mismatches, sizeof mismatches, cudaMemcpyHostToDevice,
                        stream()));
  compare_kernel<<<grid_for(ceil_div(d.batch * d.rows * d.cols, threads)), threads, 0, stream()>>>(
      d, expected, tolerance, tally.as<Mismatches>());
  check(cudaGetLastError());
  tally.read(0, &mismatches, sizeof mismatches);
  return mismatches;
}

template <class Loop>
void run(const Loop& loop) {
  loop_kernel<<<grid_for(ceil_div(loop.size(), threads)), threads, 0, stream()>>>(loop);
  check(cudaGetLastError());
}

}  // namespace

DataKernels gpu_kernels() { return {fill_normal, reference, finish, compare, run, run, run}; }

void launch_spacer() {
  spacer_kernel<<<1, 1, 0, stream()>>>();
  check(cudaGetLastError());
}

}  // namespace tilewright::cli
