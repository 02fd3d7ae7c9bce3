// The norm and the gate as kernels of their own. Each lets the next kernel start as soon as the
// previous one has ended, so a product sets up and fetches its weight meanwhile, and the chain of
// dependent launches stays whole.
//
// With few rows their time is that of one round trip to L2, so a thread sends all of its loads
// before it uses any. With many rows that also keeps memory busy.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/integer.hpp"
#include "gemm/layer/arithmetic.hpp"
#include "gemm/layer/passes.hpp"
#include "ptx/pdl.cuh"
#ifndef __HIP__
#include "ptx/memory.cuh"
#endif

namespace tilewright::layer {
namespace {

constexpr int warp_threads = 32;
constexpr int max_norm_threads = 512;
constexpr int gate_threads = 256;

/// Octets of its row that a thread of the norm keeps in registers. It reads any others twice.
constexpr int held = 2;

/// One row of a matrix, eight elements at a time. Those past its end read as zeros.
template <bool has_whole_octets>
struct Row {
  /// As they arrive: converting them would wait for the load. A 16-bit type fills only the first.
  using Raw = std::array<Chunk, 2>;

  [[nodiscard]] __device__ Raw fetch(std::int64_t col) const {
    Raw raw{};
    if constexpr (has_whole_octets) {
      if (col < cols) raw[0] = read<Chunk>(address(col));
      if (col < cols && matrix.dtype == f32) raw[1] = read<Chunk>(address(col) + chunk_bytes);
    } else {
      for_each_index<octet>([&](int i) {
        if (col + i < cols) {
          raw[i / 4].words[i % 4] =
              load_bits(matrix.data, matrix.dtype, matrix.index(0, row, col + i));
        }
      });
    }
    return raw;
  }

  [[nodiscard]] __device__ Octet values(const Raw& raw) const {
    if (has_whole_octets && matrix.dtype == f16) return widened<f16>(raw[0]);
    if (has_whole_octets && matrix.dtype == bf16) return widened<bf16>(raw[0]);
    Octet values;
    for_each_index<octet>([&](int i) {
      values[i] = from_bits(raw[i / 4].words[i % 4], has_whole_octets ? f32 : matrix.dtype);
    });
    return values;
  }

  __device__ void store(std::int64_t col, const Octet& values) const {
    if constexpr (has_whole_octets) {
      if (col >= cols) return;
      if (matrix.dtype == f16) return write(address(col), narrowed<f16>(values));
      if (matrix.dtype == bf16) return write(address(col), narrowed<bf16>(values));
      Raw raw;
      for_each_index<octet>([&](int i) { raw[i / 4].words[i % 4] = __float_as_uint(values[i]); });
      for_each_index<2>([&](int i) { write(address(col) + i * chunk_bytes, raw[i]); });
    } else {
      for_each_index<octet>([&](int i) {
        if (col + i >= cols) return;
        store_element(const_cast<void*>(matrix.data), matrix.dtype, matrix.index(0, row, col + i),
                      values[i]);
      });
    }
  }

  [[nodiscard]] __device__ std::byte* address(std::int64_t col) const {
    const std::int64_t index = row * matrix.row_stride + col;
    return static_cast<std::byte*>(const_cast<void*>(matrix.data)) +
           index * (matrix.dtype == f32 ? 4 : 2);
  }

  const Operand& matrix;
  std::int64_t row, cols;
};

__device__ float sum_across_warp(float value) {
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2) {
#ifdef __HIP__
    value += __shfl_xor(value, distance);
#else
    value += __shfl_xor_sync(~0U, value, distance);
#endif
  }
  return value;
}

/// In an order that follows from the block's size alone.
__device__ float sum_across_block(float value) {
  extern __shared__ float sums[];
  value = sum_across_warp(value);
  if (threadIdx.x % warp_threads == 0) sums[threadIdx.x / warp_threads] = value;
  __syncthreads();
  const unsigned warp = threadIdx.x % warp_threads;
  return sum_across_warp(warp < blockDim.x / warp_threads ? sums[warp] : 0);
}

struct NormParams : Norm {
  float inverse_cols;
};

/// A block for each row.
template <bool has_whole_octets>
__global__ void __launch_bounds__(max_norm_threads)
    rms_norm_kernel(const __grid_constant__ NormParams params) {
  using Line = Row<has_whole_octets>;
  const int first = static_cast<int>(threadIdx.x) * octet;
  const int step = static_cast<int>(blockDim.x) * octet;
  const Line weight{params.weight, 0, params.cols};
#ifndef __HIP__
  // Unlike x, it has long since left L2.
  for_each_index<held>([&](int i) {
    const int col = first + i * step;
    if (has_whole_octets && blockIdx.x == 0 && col < params.cols) {
      ptx::prefetch_line(weight.address(col));
    }
  });
#endif
  ptx::pdl_wait();
  ptx::pdl_trigger();

  // The loop turns once, unless there are more rows than a grid can have blocks.
#pragma unroll 1
  for (std::int64_t row = blockIdx.x; row < params.rows; row += gridDim.x) {
    const Line x{params.x, row, params.cols};
    const Line y{params.y, row, params.cols};
    typename Line::Raw xs[held], weights[held];
    for_each_index<held>([&](int i) { xs[i] = x.fetch(first + i * step); });
    for_each_index<held>([&](int i) { weights[i] = weight.fetch(first + i * step); });
    float sum = 0;
    for_each_index<held>([&](int i) { sum += sum_of_squares(x.values(xs[i])); });
#pragma unroll 1
    for (std::int64_t col = first + held * step; col < params.cols; col += step) {
      sum += sum_of_squares(x.values(x.fetch(col)));
    }
    const float factor = norm_factor(sum_across_block(sum), params.inverse_cols, params.eps);
    const auto finish = [&](std::int64_t col, const Line::Raw& raw_x, const Line::Raw& raw_weight) {
      y.store(col, normalised(x.values(raw_x), factor, weight.values(raw_weight), params.offset));
    };
    for_each_index<held>([&](int i) { finish(first + i * step, xs[i], weights[i]); });
#pragma unroll 1
    for (std::int64_t col = first + held * step; col < params.cols; col += step) {
      finish(col, x.fetch(col), weight.fetch(col));
    }
    __syncthreads();
  }
}

/// A thread for each octet.
template <bool has_whole_octets>
__global__ void __launch_bounds__(gate_threads) gate_kernel(const __grid_constant__ Gate params) {
  using Line = Row<has_whole_octets>;
  const std::int64_t octets = ceil_div(params.cols, octet);
  std::int64_t index = std::int64_t{blockIdx.x} * gate_threads + threadIdx.x;
  std::int64_t row = index / octets;
  ptx::pdl_wait();
  ptx::pdl_trigger();

#pragma unroll 1
  while (row < params.rows) {
    const std::int64_t col = (index - row * octets) * octet;
    const Line gate{params.gate, row, params.cols};
    const Line up{params.up, row, params.cols};
    const auto gates = gate.fetch(col);
    const auto ups = up.fetch(col);
    Line{params.y, row, params.cols}.store(
        col, gate_values(params.activation, gate.values(gates), up.values(ups)));
    index += std::int64_t{gridDim.x} * gate_threads;
    if (index >= params.rows * octets) break;
    row = index / octets;
  }
}

constexpr int norm_shared_bytes = max_norm_threads / warp_threads * sizeof(float);

/// Few enough for the threads of a grid to be counted in 32 bits, as AMD's GPUs do.
constexpr std::int64_t most_blocks = 1 << 21;

}  // namespace

void launch(const Norm& norm, const LaunchContext& context) {
  const bool is_aligned = has_whole_octets(norm.x, norm.cols) &&
                          has_whole_octets(norm.weight, norm.cols) &&
                          has_whole_octets(norm.y, norm.cols);
  // Only K may bear on this, or a row's bits would follow M.
  const std::int64_t threads = round_up(ceil_div(norm.cols, held * octet), warp_threads);
  runtime::launch(is_aligned ? rms_norm_kernel<true> : rms_norm_kernel<false>,
                  {.blocks = std::min(norm.rows, most_blocks),
                   .threads = static_cast<int>(std::min<std::int64_t>(threads, max_norm_threads)),
                   .shared_bytes = norm_shared_bytes},
                  {norm, norm.inverse_k()}, context);
}

void launch(const Gate& gate, const LaunchContext& context) {
  const bool is_aligned = has_whole_octets(gate.gate, gate.cols) &&
                          has_whole_octets(gate.up, gate.cols) &&
                          has_whole_octets(gate.y, gate.cols);
  const std::int64_t blocks = ceil_div(gate.rows * ceil_div(gate.cols, octet), gate_threads);
  runtime::launch(
      is_aligned ? gate_kernel<true> : gate_kernel<false>,
      {.blocks = std::min(blocks, most_blocks), .threads = gate_threads, .is_reduction = true},
      gate, context);
}

std::vector<EntryPoint> entry_points() {
  const auto norm = [](const char* name, runtime::Kernel<NormParams> kernel) {
    return EntryPoint{name, reinterpret_cast<const void*>(kernel), max_norm_threads,
                      norm_shared_bytes};
  };
  const auto gate = [](const char* name, runtime::Kernel<Gate> kernel) {
    return EntryPoint{name, reinterpret_cast<const void*>(kernel), gate_threads};
  };
  return {norm("rms_norm", rms_norm_kernel<true>), norm("rms_norm_strided", rms_norm_kernel<false>),
          gate("gate", gate_kernel<true>), gate("gate_strided", gate_kernel<false>)};
}

}  // namespace tilewright::layer
