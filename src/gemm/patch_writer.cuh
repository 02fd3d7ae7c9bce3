// The whole epilogue for kernels with large tiles: any strides, types and terms.
#pragma once

#include <cstdint>

#include "gemm/dispatch.hpp"
#include "gemm/epilogue.hpp"
#include "gpu/ptx/memory.cuh"
#include "gpu/ptx/warp.cuh"

namespace tilewright {

/// A warp passes its sums through shared memory, a patch at a time, so that each lane ends up with
/// one column. Accesses then coalesce at any alignment, and one rolled loop serves a whole tile.
class PatchWriter {
 public:
  static constexpr int rows = 16;
  static constexpr int cols = ptx::warp_size;
  static constexpr int fragments = cols / 8;
  static constexpr int scratch_bytes = rows * cols * sizeof(float);

  /// The scratch is the warp's own. The previous kernel must have ended.
  __device__ PatchWriter(const Epilogue& epilogue, std::uint32_t scratch)
      : epilogue_(epilogue), scratch_(scratch) {}

  /// Finishes and writes 16 rows of D, `n` columns wide, from `fragment(i)` as `ptx::Sums` has it.
  template <int n>
  __device__ void write_strip(int batch, int row, int col, auto fragment) const {
    if (row >= epilogue_.m) return;
    const std::int64_t end_col = min(std::int64_t{col} + n, epilogue_.n);
#pragma unroll 1
    for (int patch = 0; col + patch * cols < end_col; ++patch) {
      // Registers can be named only by constants.
#pragma unroll
      for (int i = 0; i < n / 8; ++i) {
        if (i / fragments == patch) stage(i % fragments, fragment(i));
      }
      write(batch, row, col + patch * cols, end_col);
    }
  }

  /// Where the patch's element lies. Groups of 8 columns trade places to spread over the banks.
  [[nodiscard]] __device__ std::uint32_t address_of(int row, int col) const {
    return scratch_ + (row * cols + (col ^ (row % 4 * 8))) * sizeof(float);
  }

  /// Finishes and writes the patch that the warp has staged, short of `end_col` and of D's last
  /// row.
  __device__ void write(int batch, int row, int first_col, std::int64_t end_col) const {
    __syncwarp();
    const int col = first_col + ptx::lane_index();
    const int height = static_cast<int>(min(epilogue_.m - row, std::int64_t{rows}));
#pragma unroll 1
    for (int i = 0; i < height && col < end_col; i += run) {
      write_run({.batch = batch, .row = row + i, .col = col, .length = height - i}, i);
    }
    __syncwarp();
  }

 private:
  /// Part of a column. Its loads are in flight together, and it fits beside a tile's sums.
  static constexpr int run = 8;
  using Values = float[run];
  struct Run {
    int batch, row, col, length;
  };

  __device__ void stage(int fragment, float4 sums) const {
    const int row = ptx::lane_index() / 4;
    const int col = fragment * 8 + ptx::lane_index() % 4 * 2;
    ptx::store_shared(address_of(row, col), float2{sums.x, sums.y});
    ptx::store_shared(address_of(row + 8, col), float2{sums.z, sums.w});
  }

  /// Calls `visit(i, dtype, element)` for each element of the run, with the type as a constant.
  static __device__ void for_each(const Operand& operand, const Run& at, auto visit) {
    with_constant<f16, bf16, f32>(operand.dtype, [&]<class Type>(Type) {
      constexpr int size = size_of(Type::value);
      auto* element = static_cast<std::byte*>(const_cast<void*>(operand.data)) +
                      operand.index(at.batch, at.row, at.col) * size;
#pragma unroll
      for (int i = 0; i < run; ++i, element += operand.row_stride * size) {
        if (i < at.length) visit(i, Type::value, element);
      }
    });
  }

  static __device__ void load(const Operand& operand, const Run& at, float absent, Values& values) {
#pragma unroll
    for (float& value : values) value = absent;
    if (operand.data == nullptr) return;
    for_each(operand, at, [&](int i, DType dtype, const void* element) {
      values[i] = load_element(element, dtype, 0);
    });
  }

  /// `Epilogue::store`, with its choices made once for a run.
  __device__ void write_run(const Run& at, int patch_row) const {
    const Epilogue& e = epilogue_;
    Values values, terms;
    load(e.bias, at, Epilogue::nothing, values);
    if (e.c.data != nullptr) {
      load(e.c, at, 0, terms);
#pragma unroll
      for (int i = 0; i < run; ++i) values[i] = fmaf(e.beta, terms[i], values[i]);
    }
    load(e.scale_a, at, 1, terms);
    const float scale_b = Epilogue::scale(e.scale_b, at.row, at.col);
#pragma unroll
    for (int i = 0; i < run; ++i) {
      const float sum = ptx::load_shared_float(address_of(i, ptx::lane_index()) +
                                               patch_row * cols * sizeof(float));
      values[i] = fmaf(e.alpha * terms[i] * scale_b, sum, values[i]);
    }
    if (e.activation != Activation::none) {
      using enum Activation;
      with_constant<relu, gelu, gelu_tanh, silu>(e.activation, [&]<class Kind>(Kind) {
#pragma unroll
        for (float& value : values) value = activate(Kind::value, value);
      });
    }
    for_each(e.d, at, [&](int i, DType dtype, void* element) {
      store_element(element, dtype, 0, values[i]);
    });
  }

  const Epilogue& epilogue_;
  std::uint32_t scratch_;
};

}  // namespace tilewright
