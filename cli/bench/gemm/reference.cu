#include "bench/gemm/reference.hpp"

#include <cstddef>
#include <cstdint>
#include <numbers>
#include <vector>

#include "bench/timing/loop.cuh"

namespace tilewright::cli {
namespace {

// A block of the reference is `side` by `side` threads, each with `patch` by `patch` elements.
constexpr int side = 16;
constexpr int patch = 4;
constexpr int threads = side * side;
constexpr int tile = side * patch;
constexpr int depth = 16;

constexpr std::int64_t tiles_of(const Matrix& matrix) { return (matrix.rows + tile - 1) / tile; }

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

  // Converting an element at once would wait for its load.
  [[nodiscard]] __device__ std::uint32_t bits_at(std::int64_t index) const {
    if (matrix_.dtype == e4m3) return static_cast<const std::uint8_t*>(matrix_.data)[index];
    return matrix_.dtype == f32 ? static_cast<const std::uint32_t*>(matrix_.data)[index]
                                : static_cast<const std::uint16_t*>(matrix_.data)[index];
  }
  [[nodiscard]] __device__ float value_of(std::uint32_t bits) const {
    if (matrix_.dtype == e4m3) return __half(__nv_cvt_fp8_to_halfraw(bits, __NV_E4M3));
    if (matrix_.dtype == f16) return __ushort_as_half(bits);
    return __uint_as_float(matrix_.dtype == bf16 ? bits << 16 : bits);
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
  const std::int64_t down = tiles_of(x);
  const std::int64_t across = tiles_of(y);
  for (std::int64_t index = blockIdx.x; index < x.batch * down * across; index += gridDim.x) {
    const std::int64_t batch = index / down / across;
    const std::int64_t first_row = index % down * tile;
    const std::int64_t first_col = index / down % across * tile;
    PanelLoader x_loader(x, batch, first_row);
    PanelLoader y_loader(y, batch, first_col);
    x_loader.fetch(0);
    y_loader.fetch(0);

    Expected accumulators[patch * patch];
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
          accumulators[i].add(xs[k][r + (i / patch * side)], ys[k][c + (i % patch * side)]);
        }
      }
      __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < patch * patch; ++i) {
      const std::int64_t row = first_row + (r + (i / patch * side));
      const std::int64_t col = first_col + (c + (i % patch * side));
      if (row >= x.rows || col >= y.rows) continue;
      expected[(((batch * x.rows) + row) * y.rows) + col] = accumulators[i].times(scale);
    }
  }
}

// The rows of the whole batch, one after another.
std::vector<float> row_major_floats(const Matrix& matrix) {
  const std::int64_t rows = matrix.batch * matrix.rows;
  std::vector<float> floats(static_cast<std::size_t>(rows * matrix.cols));
  parallel_for(rows, [&, out = floats.data()](std::int64_t i) {
    const std::int64_t start =
        (i / matrix.rows * matrix.batch_stride) + (i % matrix.rows * matrix.row_stride);
    for (std::int64_t j = 0; j < matrix.cols; ++j) {
      out[(i * matrix.cols) + j] =
          load_element(matrix.data, matrix.dtype, start + (j * matrix.col_stride));
    }
  });
  return floats;
}

void reference_on_host(const Matrix& x, const Matrix& y, double scale, Expected* expected) {
  const std::vector<float> xs = row_major_floats(x);
  const std::vector<float> ys = row_major_floats(y);
  parallel_for(x.batch * x.rows * y.rows, [&](std::int64_t i) {
    const std::int64_t batch = i / y.rows / x.rows;
    const float* x_row = xs.data() + (i / y.rows * x.cols);
    const float* y_row = ys.data() + (((batch * y.rows) + (i % y.rows)) * y.cols);
    Expected sum;
    for (std::int64_t k = 0; k < x.cols; ++k) sum.add(x_row[k], y_row[k]);
    expected[i] = sum.times(scale);
  });
}

struct ExactEpilogue {
  ReferenceTerms terms;
  Expected* expected;
  std::int64_t count;

  [[nodiscard]] constexpr std::int64_t size() const { return count; }

  __host__ __device__ void operator()(std::int64_t index) const {
    const auto& [scale, beta, c, bias, activation] = terms;
    Expected sum = expected[index];
    if (c.size > 0) sum.add(load_element(c.data, c.dtype, index), beta);
    if (bias.size > 0) sum.add(load_element(bias.data, bias.dtype, index % bias.size), 1);
    constexpr double steepest_slope = 1.13;  // GELU's.
    const bool is_curved = activation != Activation::none && activation != Activation::relu;
    expected[index] = {activated(sum.value), sum.magnitude * (is_curved ? steepest_slope : 1)};
  }

  [[nodiscard]] __host__ __device__ double activated(double x) const {
    const Activation activation = terms.activation;
    if (activation == Activation::none) return x;
    if (activation == Activation::relu) return fmax(x, 0.0);
    if (activation == Activation::silu) return x / (1 + exp(-x));
    if (activation == Activation::gelu) return x / 2 * erfc(-x / std::numbers::sqrt2);
    return x / 2 * (1 + tanh(sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
  }
};

}  // namespace

void compute_reference(const Matrix& x, const Matrix& y, const ReferenceTerms& terms,
                       Expected* expected) {
  if (x.device == host) {
    reference_on_host(x, y, terms.scale, expected);
  } else {
    const unsigned grid = grid_for(x.batch * tiles_of(x) * tiles_of(y));
    reference_kernel<<<grid, threads, 0, stream()>>>(x, y, terms.scale, expected);
    check(cudaGetLastError());
  }
  if (terms.c.size == 0 && terms.bias.size == 0 && terms.activation == Activation::none) return;
  run_loop(x.device, ExactEpilogue{terms, expected, x.batch * x.rows * y.rows});
}

}  // namespace tilewright::cli
