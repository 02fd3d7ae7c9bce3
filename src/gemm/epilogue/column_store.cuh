// The store for kernels whose threads each finish a few rows of one column. It takes any strides,
// types and terms, and coalesces if neighbouring lanes have neighbouring columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dispatch.hpp"
#include "gemm/epilogue/epilogue.hpp"
#include "gemm/epilogue/plain.hpp"
#include "ptx/memory.cuh"

namespace tilewright {

/// The terms of `count` rows of one column. Rows past the edge of D repeat its last.
template <std::size_t count>
struct ColumnTerms {
  template <Term term>
  [[nodiscard]] __device__ bool has() const {
    return epilogue.terms[term].data != nullptr;
  }

  template <Term term>
  [[nodiscard]] __device__ Values<count> get() const {
    if (!has<term>()) return NoTerms<count>().template get<term>();
    Values<count> values;
    if (term == Term::scale_b || epilogue.terms[term].row_stride == 0) {
      const float value = epilogue.load<term>(at.batch, 0, at.col);
      for_each_index<count>([&](int i) { values[i] = value; });
      return values;
    }
    const int last = static_cast<int>(epilogue.m) - 1;
    for_each_index<count>(
        [&](int i) { values[i] = epilogue.load<term>(at.batch, min(at.row + i, last), at.col); });
    return values;
  }

  const Epilogue& epilogue;
  TilePlace at;
};

/// Finishes and writes the rows from `at` down, as far as they lie in D. A kernel that knows D's
/// type gives it as a constant.
template <std::size_t count>
__device__ void store_column(const Epilogue& epilogue, DType dtype, TilePlace at,
                             const Values<count>& accumulators) {
  const int height = static_cast<int>(epilogue.m) - at.row;
  if (height <= 0 || at.col >= static_cast<int>(epilogue.n)) return;
  const Values<count> values = epilogue.finish(accumulators, ColumnTerms<count>{epilogue, at});
  std::int64_t index = epilogue.d.index(at.batch, at.row, at.col);
  for_each_index<count>([&](int i) {
    if (i < height) store_element(epilogue.output(), dtype, index, values[i]);
    index += epilogue.d.row_stride;
  });
}

/// The same for a plain epilogue and an f32 D, for a thread that goes down its column.
class PlainColumn {
 public:
  __device__ PlainColumn(const Epilogue& epilogue, TilePlace at)
      : epilogue_(epilogue),
        element_(static_cast<float*>(epilogue.output()) +
                 epilogue.d.index(at.batch, at.row, at.col)),
        height_(at.col < static_cast<int>(epilogue.n) ? static_cast<int>(epilogue.m) - at.row : 0) {
  }

  /// Writes the next rows, and moves `down` from the first of them.
  template <std::size_t count>
  __device__ void store(const Values<count>& accumulators, int down) {
    const Values<count> values = epilogue_.combine(accumulators, NoTerms<count>());
    const std::int64_t step = epilogue_.d.row_stride;
    for_each_index<count>([&](int i) {
      ptx::store_global_if(i < height_, element_ + i * step, __float_as_uint(values[i]));
    });
    element_ += down * step;
    height_ -= down;
  }

 private:
  const Epilogue& epilogue_;
  float* element_;
  int height_;
};

}  // namespace tilewright
