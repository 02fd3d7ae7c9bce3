// The host's side of the TMA store: its buffers, when it can be used, and its tensor map.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "formats/slab.hpp"
#include "gemm/epilogue/epilogue.hpp"
#include "runtime/tensor_map.hpp"

namespace tilewright::tma_store {

/// A line of a box, in elements of D.
inline constexpr int line = 64;

/// The accumulators' columns that go into one box. A packed weight's steps are short, so its kernel
/// gives half of that room to the pipeline.
[[nodiscard]] constexpr int box_width(bool transposed) { return transposed ? line / 2 : line; }

/// A warp's part of a box.
[[nodiscard]] constexpr int buffer_bytes(bool transposed) {
  return strip_rows * box_width(transposed) * 2;
}

inline constexpr int buffers_a_warp = 2;

[[nodiscard]] inline bool can_store(const Epilogue& e, bool takes_scales) {
  const auto is_aligned = [](std::int64_t count) {
    return count % 8 == 0 && count >= 0 && count < std::int64_t{1} << 39;
  };
  return size_of(e.d.dtype) == 2 && e.d.col_stride == 1 && is_aligned(e.n) &&
         is_aligned(e.d.row_stride) && is_aligned(e.d.batch_stride) &&
         reinterpret_cast<std::uintptr_t>(e.d.data) % 16 == 0 && e.can_prefetch_terms(takes_scales);
}

[[nodiscard]] inline CUtensorMap map_of(const Epilogue& e, std::int64_t batch, bool transposed) {
  return runtime::make_tensor_map({.data = e.d.data,
                                   .dtype = e.d.dtype,
                                   .sizes = {e.n, e.m, batch},
                                   .strides = {e.d.row_stride, e.d.batch_stride},
                                   .box = {line, transposed ? box_width(true) : strip_rows, 1}});
}

}  // namespace tilewright::tma_store
