// A group of lanes that share a row of any type, width and alignment.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"
#include "embedding/plan.hpp"
#include "embedding/share.cuh"
#include "embedding/wave.cuh"

namespace tilewright::embedding {

using Values = float[items_a_lane];

/// A lane's items of a row: `count` of them from `first`, and `step` apart.
struct Columns {
  __device__ void for_each(const auto& use) const {
    for_each_index<items_a_lane>([&](int i) {
      if (i < count) use(i, first + i * step);
    });
  }

  int first;
  int step;
  int count;
  bool is_vector;  ///< Then they are all there or none are, and aligned in every array.
};

struct Group {
  /// A kernel is much shorter if `is_aligned` is a constant.
  __device__ Group(const auto& wave, int log_size, bool is_aligned)
      : lanes(1 << log_size),
        lane(wave.lane() & (lanes - 1)),
        log_lanes(log_size),
        has_vectors(is_aligned) {}

  [[nodiscard]] __device__ int items() const { return lanes * items_a_lane; }

  /// The lane's among the group's items that start at `start`.
  [[nodiscard]] __device__ Columns columns(int start, int dim) const {
    if (has_vectors) {
      const int first = start + lane * items_a_lane;
      return {first, 1, first < dim ? items_a_lane : 0, true};
    }
    return {start + lane, lanes, ((dim - start - lane - 1) >> log_lanes) + 1, false};
  }

  int lanes;
  int lane;
  int log_lanes;
  bool has_vectors;
};

/// A lane's items as they were loaded, so that nothing waits for the load until they are used.
/// Those past the end of the row are zeros.
class Items {
 public:
  Items() = default;

  /// Zeros, unless they are `wanted`.
  __device__ Items(const void* row, DType dtype, const Columns& columns, bool wanted = true)
      : dtype_(dtype), is_vector_(columns.is_vector) {
    if (!wanted || columns.count <= 0) return;
    if (dtype == f32) {
      load<std::uint32_t>(row, columns);
    } else {
      load<std::uint16_t>(row, columns);
    }
  }

  /// The slow way, with `value_at(column)`.
  __device__ Items(const Columns& columns, const auto& value_at) {
    columns.for_each([&](int i, int column) { bits_.words[i] = bits_of<f32>(value_at(column)); });
  }

  /// Of a table in any format.
  [[nodiscard]] __device__ static Items of(const Rows& rows, std::uint32_t row,
                                           const Columns& columns) {
    if (!rows.layout.is_quantized()) return {rows[row], rows.layout.dtype, columns};
    return {columns, [&](int column) { return rows.value(row, column); }};
  }

  /// For a caller that knows their type.
  template <DType dtype>
  __device__ void unpack_as(Values& values) const {
    const bool has_pairs = dtype != f32 && is_vector_;
    for_each_index<items_a_lane>([&](int i) {
      values[i] = float_of<dtype>(has_pairs ? bits_.words[i / 2] >> i % 2 * 16 : bits_.words[i]);
    });
  }

  __device__ void unpack(Values& values) const {
    with_type(dtype_, [&]<class Type>(Type) { unpack_as<Type::value>(values); });
  }

  /// Calls `use(i, value)` for all, the zeros too.
  __device__ void for_each(const auto& use) const {
    Values values;
    unpack(values);
    for_each_index<items_a_lane>([&](int i) { use(i, values[i]); });
  }

 private:
  template <class Item>
  __device__ void load(const void* row, const Columns& columns) {
    const auto* items = static_cast<const Item*>(row);
    if (columns.is_vector) {
      constexpr int words = items_a_lane * sizeof(Item) / 4;
      const auto vector =
          read<Words<words>>(reinterpret_cast<const std::byte*>(items + columns.first));
      for_each_index<words>([&](int i) { bits_.words[i] = vector.words[i]; });
    } else {
      columns.for_each([&](int i, int column) { bits_.words[i] = items[column]; });
    }
  }

  Words<items_a_lane> bits_{};
  DType dtype_ = f32;
  bool is_vector_ = false;
};

/// Writes a lane's items of the row that starts at an element of a matrix.
__device__ inline void store(Matrix matrix, std::int64_t element, const Columns& columns,
                             const Values& values) {
  element += columns.first * matrix.col_stride;
  matrix.col_stride *= columns.step;
  store(matrix, element, values, columns.count);
}

/// The same, for a contiguous row.
template <DType dtype>
__device__ void store_as(void* row, const Columns& columns, const Values& values) {
  auto* items = static_cast<Bits<dtype>*>(row);
  if (!columns.is_vector) {
    columns.for_each([&](int i, int column) {
      items[column] = static_cast<Bits<dtype>>(bits_of<dtype>(values[i]));
    });
  } else if (columns.count > 0) {
    constexpr int bytes = sizeof(Bits<dtype>);
    Words<items_a_lane * bytes / 4> vector{};
    for_each_index<items_a_lane>([&](int i) {
      vector.words[i * bytes / 4] |= bits_of<dtype>(values[i]) << i * bytes % 4 * 8;
    });
    write(reinterpret_cast<std::byte*>(items + columns.first), vector);
  }
}

}  // namespace tilewright::embedding
