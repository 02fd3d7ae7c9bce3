// A call's bags, and the rules for reading them safely. The host and the GPU run the same code.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/integer.hpp"
#include "embedding/fault.hpp"
#include "embedding/table.hpp"

namespace tilewright::embedding {

struct IntegerArray {
  [[nodiscard]] constexpr const void* address(int i) const {
    return static_cast<const std::byte*>(data) + static_cast<std::uint32_t>(i) * stride_bytes;
  }

  [[nodiscard]] constexpr std::int64_t operator[](int i) const {
    return is_wide ? *static_cast<const std::int64_t*>(address(i))
                   : *static_cast<const std::int32_t*>(address(i));
  }

  [[nodiscard]] constexpr bool is_contiguous() const {
    return size <= 1 || stride_bytes == (is_wide ? 8 : 4);
  }

  /// Below this an index that is read as unsigned is one of so many rows.
  [[nodiscard]] constexpr std::uint32_t limit_for(std::uint32_t rows) const {
    return is_wide ? rows : std::min(rows, 1U << 31);
  }

  const void* data = nullptr;
  std::int64_t stride_bytes = 0;
  int size = 0;
  bool is_wide = false;
};

inline constexpr int bad_length = -1;  ///< Of a bag whose offsets are bad.

/// Positions in the indices.
struct Span {
  int begin = 0;
  int length = 0;
};

/// The bag that a position falls to, and so its row in the output.
struct Owner {
  int feature = 0;
  int output_row = 0;
  Span bag{};  ///< Empty if the position lies before or after all bags, and so counts for nothing.
};

/// The gradients that have a part for each index.
enum class Gradient : std::uint8_t { of_weights, of_rows };

struct Job {
  /// In a row, that a search steps over. With no limit, garbage would take quadratic time.
  static constexpr int max_stray_offsets = 8;

  /// One that the caller has left out: the last, or any for bags of one length.
  [[nodiscard]] constexpr int implied_offset(int bag) const {
    return indices.size - (bag_count - bag) * fixed_length;
  }

  [[nodiscard]] constexpr std::int64_t offset(int bag) const {
    return bag < offsets.size ? offsets[bag] : implied_offset(bag);
  }

  [[nodiscard]] constexpr bool is_inside(std::int64_t offset) const {
    return std::cmp_less_equal(static_cast<std::uint64_t>(offset),
                               static_cast<std::uint32_t>(indices.size));
  }

  /// The offsets are unsigned, so that a negative one lies outside the indices.
  template <std::unsigned_integral Offset>
  [[nodiscard]] constexpr Span span_between(int bag, Offset begin, Offset end) const {
    const auto size = static_cast<Offset>(indices.size);
    const bool drops_indices = (bag == 0 && begin > 0) || (bag + 1 == bag_count && end < size);
    if (end < begin || end > size || (drops_indices && !is_padded)) return {0, bad_length};
    return {static_cast<int>(begin), static_cast<int>(end - begin)};
  }

  [[nodiscard]] constexpr Span span_of(int bag) const {
    return span_between<std::uint64_t>(bag, offset(bag), offset(bag + 1));
  }

  /// Bisects the offsets, and steps over any that lie outside the indices. Even if they fall, a
  /// position has one owner, and a later position never has an earlier feature. One that
  /// they hide from its bag gets a bad one.
  [[nodiscard]] constexpr Owner owner_of(int position) const {
    if (bag_count == 0) return {.output_row = position};
    int bag = 0;
    for (int end = bag_count; end - bag > 1;) {
      const int middle = bag + (end - bag) / 2;
      int probe = middle;
      std::int64_t begin = offset(probe);
      while (!is_inside(begin) && probe + 1 < end && probe - middle < max_stray_offsets) {
        begin = offset(++probe);
      }
      if (0 <= begin && begin <= position) {
        bag = probe;
      } else {
        end = middle;
      }
    }
    Span span = span_of(bag);
    if (span.length != bad_length) {
      if (position < span.begin) {
        span = {0, bag == 0 ? 0 : bad_length};
      } else if (position - span.begin >= span.length) {
        span = {0, bag + 1 == bag_count ? 0 : bad_length};
      }
    }
    return {bag / samples, pooling == Pooling::none ? position : bag % samples, span};
  }

  [[nodiscard]] static constexpr bool is_row(std::int64_t index, std::uint32_t rows) {
    return std::cmp_less(static_cast<std::uint64_t>(index), rows);
  }

  /// `no_row` for padding or a bad index.
  [[nodiscard]] constexpr std::uint32_t row_at(int position, std::uint32_t rows,
                                               std::uint32_t padding) const {
    const std::int64_t index = indices[position];
    const auto row = static_cast<std::uint32_t>(index);
    return is_row(index, rows) && row != padding ? row : no_row;
  }

  /// The row that a lookup leaves out.
  [[nodiscard]] constexpr std::uint32_t unread(std::uint32_t padding) const {
    return pooling == Pooling::none ? no_row : padding;
  }

  [[nodiscard]] __host__ __device__ float weight_at(int position) const {
    if (weights.data == nullptr) return 1;
    return load_output_element(weights.data, weights.dtype, position * weights.stride);
  }

  /// Whether a mean may divide by less than its bag's length.
  [[nodiscard]] constexpr bool must_count(std::uint32_t padding) const {
    return pooling == Pooling::mean && (padding != no_row || skips_bad_indices);
  }

  /// The rows that a bag pools. One of `lanes` counts its part of them.
  [[nodiscard]] constexpr int count_rows(Span bag, std::uint32_t rows, std::uint32_t padding,
                                         int lane = 0, int lanes = 1) const {
    int count = 0;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (std::int64_t i = lane; i < bag.length; i += lanes) {
      count += row_at(bag.begin + static_cast<int>(i), rows, padding) == no_row ? 0 : 1;
    }
    return count;
  }

  /// What the sum of so many rows is multiplied by.
  [[nodiscard]] constexpr float factor_for(int count) const {
    return pooling == Pooling::mean && count > 0 ? 1 / static_cast<float>(count) : 1;
  }

  [[nodiscard]] constexpr std::int64_t element(std::int64_t row, std::int64_t column) const {
    return row * matrix.row_stride + column * matrix.col_stride;
  }

  /// What a position gets of an element of the gradient, before any factor.
  [[nodiscard]] __host__ __device__ float gradient_for(int position, int row, int column) const {
    if (argmax != nullptr && argmax[row * matrix.cols + column] != position) return 0;
    return load_output_element(matrix.data, matrix.dtype, element(row, column));
  }

  [[nodiscard]] constexpr Fault fault_in_offsets(int bag) const {
    if (span_of(bag).length != bad_length) return {};
    const std::int64_t begin = offset(bag);
    const std::int64_t end = offset(bag + 1);
    const int feature = bag / samples;
    using enum Fault::Kind;
    if (!is_inside(begin)) return {offset_outside, feature, bag, bag, begin, indices.size};
    if (!is_inside(end)) return {offset_outside, feature, bag, bag + 1, end, indices.size};
    if (end < begin) return {offset_falls, feature, bag, bag + 1, end, begin};
    if (bag == 0 && begin > 0) return {offsets_start_late, feature, bag, bag, begin, 0};
    return {offsets_end_early, feature, bag, bag + 1, end, indices.size};
  }

  [[nodiscard]] constexpr Fault fault_in_index(int position, int feature) const {
    const std::int64_t index = indices[position];
    const std::uint32_t rows = features[feature].rows.count;
    if (skips_bad_indices || is_row(index, rows)) return {};
    return {Fault::Kind::index, feature, 0, position, index, rows};
  }

  IntegerArray indices, offsets;
  Vector weights{};
  int bag_count = 0;
  int fixed_length = 0;
  Divisor samples{1};  ///< 1 if there are no bags.
  Pooling pooling = Pooling::sum;
  bool is_padded = false;
  bool skips_bad_indices = false;
  Matrix matrix;  ///< The output, or its gradient.
  std::int32_t* argmax = nullptr;
  const Feature* features = nullptr;
  FaultRecord* faults = nullptr;
};

}  // namespace tilewright::embedding
