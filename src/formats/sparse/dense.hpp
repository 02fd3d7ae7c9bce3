// A dense weight, as lines of elements that follow its shorter stride.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "formats/sparse/segment.hpp"

namespace tilewright::sparse {

struct Dense {
  explicit Dense(const Matrix& view)
      : data(static_cast<std::byte*>(const_cast<void*>(view.data))),
        rows(view.rows),
        cols(view.cols),
        line_stride(rows > 1 && cols > 0 ? view.row_stride * size_of(view.dtype) : 0),
        step(cols > 1 && rows > 0 ? view.col_stride * size_of(view.dtype) : 0),
        by_columns(line_stride != 0 && (cols == 1 || std::abs(line_stride) < std::abs(step))) {
    if (by_columns) std::swap(line_stride, step);
    is_aligned = step == size_of(view.dtype) && line_stride % chunk_bytes == 0 &&
                 reinterpret_cast<std::uintptr_t>(data) % chunk_bytes == 0;
    is_direct = rows == 0 || cols == 0 ||
                (is_aligned && !by_columns && cols * size_of(view.dtype) % segment_bytes == 0);
  }

  [[nodiscard]] constexpr std::int64_t lines() const { return by_columns ? cols : rows; }
  [[nodiscard]] constexpr std::int64_t length() const { return by_columns ? rows : cols; }

  /// How many of a segment's elements are inside the weight.
  template <DType dtype>
  [[nodiscard]] constexpr int elements_in(const Place<dtype>& place) const {
    constexpr std::int64_t whole = Segment<dtype>::count;
    const std::int64_t left = place.row() < rows ? cols - place.col() : 0;
    return static_cast<int>(left < 0 ? 0 : left < whole ? left : whole);
  }

  // These are for a direct weight. Past its edges it reads as zero, and is not written.

  template <DType dtype>
  [[nodiscard]] __host__ __device__ Segment<dtype> load(const Place<dtype>& place) const {
    return Segment<dtype>::of(has(place) ? read<RowSegment>(address_of(place)) : RowSegment{});
  }

  template <DType dtype>
  __host__ __device__ void store(const Place<dtype>& place, const Segment<dtype>& segment) const {
    if (has(place)) write(address_of(place), segment.row());
  }

  std::byte* data;
  std::int64_t rows, cols;
  std::int64_t line_stride, step;  ///< In bytes.
  bool by_columns;
  bool is_aligned;  ///< Every line is contiguous, and starts at an aligned chunk.
  bool is_direct;   ///< Every segment is whole and aligned, so it needs no staging.

 private:
  template <DType dtype>
  [[nodiscard]] constexpr bool has(const Place<dtype>& place) const {
    return place.row() < rows && place.col() < cols;
  }

  template <DType dtype>
  [[nodiscard]] constexpr std::byte* address_of(const Place<dtype>& place) const {
    return data + place.row() * line_stride + place.col() * size_of(dtype);
  }
};

}  // namespace tilewright::sparse
