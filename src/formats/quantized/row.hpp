// One row of a quantised weight, in each of the forms that a job has it in.
#pragma once

#include <cstdint>

#include "formats/quantized/fault.hpp"
#include "formats/quantized/job.hpp"
#include "formats/quantized/rounding.hpp"

namespace tilewright::quantized {

[[nodiscard]] __host__ __device__ inline std::uint32_t read_bits(const void* data, DType dtype,
                                                                 std::int64_t index) {
  if (dtype == f32) return static_cast<const std::uint32_t*>(data)[index];
  if (dtype == e4m3) return static_cast<const std::uint8_t*>(data)[index];
  return static_cast<const std::uint16_t*>(data)[index];
}

/// Like a view, `Codes` has the same pointers whether it is read or written.
__host__ __device__ inline void write_bits(const void* array, DType dtype, std::int64_t index,
                                           std::uint32_t bits) {
  void* data = const_cast<void*>(array);
  if (dtype == f32) {
    static_cast<std::uint32_t*>(data)[index] = bits;
  } else if (dtype == e4m3) {
    static_cast<std::uint8_t*>(data)[index] = static_cast<std::uint8_t>(bits);
  } else {
    static_cast<std::uint16_t*>(data)[index] = static_cast<std::uint16_t>(bits);
  }
}

/// A `col` is a stored column, and a `column` is one of the weight's own.
struct Row {
  [[nodiscard]] constexpr bool is_padding() const { return index >= job.shape.rows; }
  [[nodiscard]] constexpr int in_brick() const {
    return static_cast<unsigned>(index) % Brick::rows;
  }
  [[nodiscard]] static constexpr int in_brick(std::int64_t col) {
    return static_cast<unsigned>(col) % Brick::cols;
  }
  [[nodiscard]] constexpr std::int64_t number() const { return expert * job.padded_rows() + index; }

  /// The first row of its fp8 block, or else itself.
  [[nodiscard]] constexpr Row leader() const { return {job, expert, index & -job.group_height}; }

  [[nodiscard]] constexpr Fault::Rank fault(Fault::Kind kind, std::int64_t col = 0) const {
    return Fault{kind, number(), col}.rank(job);
  }

  // The dense weight and the caller's arrays.

  [[nodiscard]] constexpr std::int64_t dense_index(std::int64_t column) const {
    const Matrix& dense = job.dense;
    return expert * dense.batch_stride + index * dense.row_stride + column * dense.col_stride;
  }
  [[nodiscard]] __host__ __device__ float weight(std::int64_t column) const {
    return load_output_element(job.dense.data, job.dense.dtype, dense_index(column));
  }
  __host__ __device__ void set_weight(std::int64_t column, float value) const {
    store_element(const_cast<void*>(job.dense.data), job.dense.dtype, dense_index(column), value);
  }
  [[nodiscard]] constexpr std::int64_t row_index() const { return expert * job.shape.rows + index; }
  [[nodiscard]] constexpr std::int64_t code_index(std::int64_t column) const {
    return row_index() * job.shape.cols + column;
  }
  [[nodiscard]] constexpr std::int64_t scale_index(std::int64_t group) const {
    return (expert * job.scale_rows() + index / job.group_height) * job.group_count + group;
  }
  [[nodiscard]] __host__ __device__ Group given_group(std::int64_t group) const {
    const std::int64_t at = scale_index(group);
    return {read_bits(job.parts.scales, job.brick.scale_dtype, at),
            job.brick.has_zero_points ? job.parts.zero_points[at] : 0};
  }

  // The stored weight.

  /// -1 for filler and padding.
  [[nodiscard]] __host__ __device__ std::int64_t column_at(std::int64_t col) const {
    const Layout& layout = job.layout;
    if (is_padding() || col >= layout.stored_cols) return -1;
    if (!job.shape.scheme.is_reordered) return col;
    return job.section<std::int32_t>(layout.order)[expert * layout.stored_cols + col];
  }

  /// The group of the cell that starts at `col`, or -1 if it has only filler and padding.
  [[nodiscard]] __host__ __device__ std::int64_t group_number(std::int64_t col) const {
    const Layout& layout = job.layout;
    if (is_padding() || col >= layout.stored_cols) return -1;
    if (!job.shape.scheme.is_reordered) return col / job.group_width;
    const std::int64_t cell = expert * layout.cells + col / cell_cols(job.brick);
    return job.section<std::int32_t>(layout.groups)[cell];
  }

  [[nodiscard]] __host__ __device__ RowScales& scales() const {
    return job.section<RowScales>(job.layout.rows)[number()];
  }

  /// nvfp4's, or else 1.
  [[nodiscard]] __host__ __device__ float global_scale() const {
    return job.brick.format == Quantization::nvfp4 ? scales().scale : 1;
  }

  [[nodiscard]] __host__ __device__ std::uint8_t* brick(std::int64_t col) const {
    const std::int64_t index_in_grid =
        number() / Brick::rows * job.layout.grid.depth + col / Brick::cols;
    return job.stored + Layout::bricks + index_in_grid * job.layout.grid.brick_bytes;
  }

  [[nodiscard]] __host__ __device__ Group group(std::int64_t col) const {
    const Brick& form = job.brick;
    if (form.groups == 0) return {nearest_bits(form.scale_dtype, scales().scale)};
    const std::uint8_t* bytes = brick(col) + form.code_bytes();
    const int at = form.group_index(in_brick(), in_brick(col));
    return {read_bits(bytes, form.scale_dtype, at),
            form.has_zero_points ? bytes[form.scale_bytes() + at] : 0};
  }

  /// For one cell. A strip's first row writes for all of them in an fp8 block.
  __host__ __device__ void set_group(std::int64_t col, Group group) const {
    const Brick& form = job.brick;
    std::uint8_t* bytes = brick(col) + form.code_bytes();
    if (form.groups == 0) {
      scales().scale = scale_of(form, group);
    } else if (form.format != Quantization::fp8_block) {
      const int at = form.group_index(in_brick(), in_brick(col));
      write_bits(bytes, form.scale_dtype, at, group.scale_bits);
      if (form.has_zero_points)
        bytes[form.scale_bytes() + at] = static_cast<std::uint8_t>(group.zero_point);
    } else if (in_brick() == 0) {
      for (int copy = 0; copy < 4; ++copy) write_bits(bytes, f32, copy, group.scale_bits);
    }
  }

  const Job& job;
  std::int64_t expert, index;
};

}  // namespace tilewright::quantized
