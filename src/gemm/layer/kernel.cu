// The norm and the gate as kernels of their own. Each lets the next kernel start no later than the
// previous one has ended, so a product sets up and fetches its weight meanwhile, and the chain of
// dependent launches stays whole.
//
// With few rows their time is that of one round trip to L2, so a thread sends all of its loads
// before it uses any, and they leave the SMs' shared memory set up for the products. With many rows
// they are bound by the loads in flight, for which they need that room as L1 cache.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "core/integer.hpp"
#include "core/message.hpp"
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
constexpr int max_gate_threads = 256;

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
  __shared__ float sums[max_norm_threads / warp_threads];
  value = sum_across_warp(value);
  if (threadIdx.x % warp_threads == 0) sums[threadIdx.x / warp_threads] = value;
  __syncthreads();
  const unsigned warp = threadIdx.x % warp_threads;
  return sum_across_warp(warp < blockDim.x / warp_threads ? sums[warp] : 0);
}

enum class Variant : std::uint8_t { few_rows, many_rows, strided };

struct NormParams : Norm {
  float inverse_cols;
};

#if __CUDA_ARCH__ == 750
constexpr int norms_an_sm = 2;  // Turing's SMs hold only 1,024 threads.
#else
[[maybe_unused]] constexpr int norms_an_sm = 3;  // HIP takes no such bound.
#endif

/// A block for each row.
template <Variant variant>
__global__ void __launch_bounds__(max_norm_threads, variant == Variant::many_rows ? norms_an_sm : 1)
    rms_norm_kernel(const __grid_constant__ NormParams params) {
  using Line = Row<variant != Variant::strided>;
  constexpr bool hurries = variant == Variant::few_rows;
  const int first = static_cast<int>(threadIdx.x) * octet;
  const int step = static_cast<int>(blockDim.x) * octet;
  const Line weight{params.weight, 0, params.cols};
#ifndef __HIP__
  // Unlike x, it has long since left L2.
  for_each_index<held>([&](int i) {
    const int col = first + i * step;
    if (hurries && blockIdx.x == 0 && col < params.cols) ptx::prefetch_line(weight.address(col));
  });
#endif
  if (hurries && params.triggers_first) ptx::pdl_trigger();
  ptx::pdl_wait();
  ptx::pdl_trigger();

  const std::int64_t row = blockIdx.x;
  const Line x{params.x, row, params.cols};
  const Line y{params.y, row, params.cols};
  typename Line::Raw xs[held], weights[held];
  for_each_index<held>([&](int i) { xs[i] = x.fetch(first + i * step); });
  if (hurries) for_each_index<held>([&](int i) { weights[i] = weight.fetch(first + i * step); });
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
  for_each_index<held>([&](int i) {
    const int col = first + i * step;
    finish(col, xs[i], hurries ? weights[i] : weight.fetch(col));
  });
#pragma unroll 1
  for (std::int64_t col = first + held * step; col < params.cols; col += step) {
    finish(col, x.fetch(col), weight.fetch(col));
  }
}

struct GateParams : Gate {
  Divisor blocks_a_row;
};

[[nodiscard]] constexpr int octets_a_thread(Variant variant) {
  return variant == Variant::many_rows ? 2 : 1;
}

/// A block for each run of a row.
template <Variant variant>
__global__ void __launch_bounds__(max_gate_threads)
    gate_kernel(const __grid_constant__ GateParams params) {
  using Line = Row<variant != Variant::strided>;
  constexpr int count = octets_a_thread(variant);
  const int row = static_cast<int>(blockIdx.x) / params.blocks_a_row;
  const int run = static_cast<int>(blockIdx.x) % params.blocks_a_row;
  const int step = static_cast<int>(blockDim.x) * octet;
  const std::int64_t first = std::int64_t{run} * count * step + threadIdx.x * octet;
  const Line gate{params.gate, row, params.cols};
  const Line up{params.up, row, params.cols};
  const Line y{params.y, row, params.cols};
  ptx::pdl_wait();
  ptx::pdl_trigger();

  typename Line::Raw gates[count], ups[count];
  for_each_index<count>([&](int i) {
    gates[i] = gate.fetch(first + i * step);
    ups[i] = up.fetch(first + i * step);
  });
  for_each_index<count>([&](int i) {
    y.store(first + i * step,
            gate_values(params.activation, gate.values(gates[i]), up.values(ups[i])));
  });
}

runtime::Kernel<NormParams> norm_kernel_for(Variant variant) {
  return with_constant<Variant::few_rows, Variant::many_rows, Variant::strided>(
      variant, []<class V>(V) { return &rms_norm_kernel<V::value>; });
}

runtime::Kernel<GateParams> gate_kernel_for(Variant variant) {
  return with_constant<Variant::few_rows, Variant::many_rows, Variant::strided>(
      variant, []<class V>(V) { return &gate_kernel<V::value>; });
}

Variant variant_for(std::int64_t rows, std::int64_t cols, std::initializer_list<Operand> matrices) {
  const auto is_aligned = [&](const Operand& matrix) { return has_whole_octets(matrix, cols); };
  if (!std::ranges::all_of(matrices, is_aligned)) return Variant::strided;
  constexpr std::int64_t many_elements = 1 << 22;
  return rows * cols < many_elements ? Variant::few_rows : Variant::many_rows;
}

int threads_for(std::int64_t cols, int octets_each, int most) {
  return static_cast<int>(
      std::min<std::int64_t>(round_up(ceil_div(cols, octets_each * octet), warp_threads), most));
}

/// Calls `launch_rows(first, count)` for runs of rows whose threads can be counted in 32 bits, as
/// AMD's GPUs do. There is nearly always one.
void for_each_grid(std::int64_t rows, std::int64_t threads_a_row, const auto& launch_rows) {
  const std::int64_t most = std::max<std::int64_t>(INT32_MAX / threads_a_row, 1);
  for (std::int64_t row = 0; row < rows; row += most) launch_rows(row, std::min(most, rows - row));
}

Operand from_row(Operand matrix, std::int64_t row) {
  matrix.data =
      static_cast<const std::byte*>(matrix.data) + row * matrix.row_stride * size_of(matrix.dtype);
  return matrix;
}

}  // namespace

void launch(const Norm& norm, const LaunchContext& context) {
  const Variant variant = variant_for(norm.rows, norm.cols, {norm.x, norm.weight, norm.y});
  // Only K may bear on this, or a row's bits would follow M.
  const int threads = threads_for(norm.cols, held, max_norm_threads);
  for_each_grid(norm.rows, threads, [&](std::int64_t first, std::int64_t rows) {
    NormParams params{norm, norm.inverse_k()};
    params.x = from_row(norm.x, first);
    params.y = from_row(norm.y, first);
    runtime::launch(
        norm_kernel_for(variant),
        {.blocks = rows, .threads = threads, .is_reduction = variant == Variant::few_rows}, params,
        context);
  });
}

void launch(const Gate& gate, const LaunchContext& context) {
  const Variant variant = variant_for(gate.rows, gate.cols, {gate.gate, gate.up, gate.y});
  const int threads = threads_for(gate.cols, octets_a_thread(variant), max_gate_threads);
  const std::int64_t blocks = ceil_div(gate.cols, threads * octets_a_thread(variant) * octet);
  for_each_grid(gate.rows, blocks * threads, [&](std::int64_t first, std::int64_t rows) {
    GateParams params{gate, Divisor(static_cast<int>(blocks))};
    for (Operand* matrix : {&params.gate, &params.up, &params.y})
      *matrix = from_row(*matrix, first);
    runtime::launch(
        gate_kernel_for(variant),
        {.blocks = rows * blocks, .threads = threads, .is_reduction = variant == Variant::few_rows},
        params, context);
  });
}

std::vector<EntryPoint> entry_points() {
  std::vector<EntryPoint> all;
  for (const auto& [variant, name] : {std::pair(Variant::few_rows, "few_rows"),
                                      {Variant::many_rows, "many_rows"},
                                      {Variant::strided, "strided"}}) {
    all.push_back({concat("rms_norm_", name),
                   reinterpret_cast<const void*>(norm_kernel_for(variant)), max_norm_threads});
    all.push_back({concat("gate_", name), reinterpret_cast<const void*>(gate_kernel_for(variant)),
                   max_gate_threads});
  }
  return all;
}

}  // namespace tilewright::layer
