// One thread's share in copying step after step of an input, which is seen as rows along K. Past
// the block's K, the copies write zeros.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "gemm/simt_sliced/layout.hpp"
#include "ptx/async_copy.cuh"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright::simt_sliced {

/// Within bounds that the compiler can see, which spares its quotients a test of the sign.
template <int threads>
__device__ int thread_index() {
  return static_cast<int>(threadIdx.x % threads);
}

/// An input from the corner of a block's part on.
struct Window {
  [[nodiscard]] __device__ const std::byte* at(int row, int k) const {
    return static_cast<const std::byte*>(input.data) +
           input.index(batch, first_row + row, first_k + k) * 4;
  }

  const Operand& input;
  bool along_k;  ///< That is its shorter stride.
  int batch, first_row, first_k;
  int rows;   ///< Up to the input's edge.
  int depth;  ///< Up to the end of the block's K.
};

/// Brings the window's first `length` rows by `depth` into L2. A prefetch costs as much for each
/// lane as a load does for a warp, so no two lanes share a cache line.
template <int length, int depth, int threads>
__device__ void prefetch(const Window& window) {
  constexpr int line = 32;
  static_assert(depth % line == 0);
#pragma unroll
  for (int first = 0; first < ceil_div(length, line) * depth; first += threads) {
    const int i = first + thread_index<threads>();
    const int row = window.along_k ? i % length : i / depth * line;
    const int k = window.along_k ? i / length * line : i % depth;
    if (row < min(length, window.rows) && k < min(depth, window.depth)) {
      ptx::prefetch_line(window.at(row, k));
    }
  }
}

/// Copies A an element at a time, which takes any strides and transposes it for free.
template <Layout layout>
class ElementLoader {
 public:
  __device__ explicit ElementLoader(const Window& window)
      : pass_bytes_(window.input.col_stride * (copy().ks * 4)) {
    const simt::CopyPlace place = copy().place_of(thread_index<layout.threads>(), window.along_k);
    destination_ = ptx::opaque(layout.a_byte(place.first, place.k));
    // A thread that has only one row can skip it for nothing.
    k_left_ = rows == 1 && place.first >= window.rows ? 0 : window.depth - place.k;
    for_each_index<rows>([&](int i) {
      const int top = window.first_row;
      const int row = simt::row_to_copy(top + place.first + i * copy().rows, top + window.rows);
      sources_[i] = ptx::pinned(window.at(row - top, place.k));
    });
  }

  __device__ void load(std::uint32_t stage) {
#pragma unroll
    for (int k = 0; k < layout.tile_k; k += copy().ks) {
      for_each_index<rows>([&](int i) {
        ptx::cp_async_word(stage + destination_ + layout.a_byte(i * copy().rows, k), sources_[i],
                           k < k_left_);
        sources_[i] += pass_bytes_;
      });
    }
    k_left_ -= layout.tile_k;
  }

 private:
  static constexpr ElementCopy copy() { return ElementCopy(layout); }
  static constexpr int rows = layout.tile_m / ElementCopy(layout).rows;

  const std::byte* sources_[rows];
  std::int64_t pass_bytes_;
  std::uint32_t destination_;
  int k_left_;
};

/// Copies an input in vectors, and keeps its layout. Rows past the edge become zeros. A skinny tile
/// reads B only once, so it takes an unaligned one word by word sooner than have it repacked.
template <Layout layout, Side side, Major major>
class VectorLoader {
 public:
  __device__ explicit VectorLoader(const Window& window, bool is_aligned = true)
      : pass_bytes_((along_k ? window.input.row_stride : window.input.col_stride) *
                    (copy().lines * 4)),
        word_bytes_(!takes_any ? 4
                               : (along_k ? window.input.col_stride : window.input.row_stride) * 4),
        is_aligned_(!takes_any || is_aligned) {
    const auto [row, k] = copy().place_of(thread_index<layout.threads>(), 0);
    destination_ = ptx::opaque(layout.byte(side, major, row, k));
    rows_left_ = window.rows - row;
    k_left_ = window.depth - k;
    source_ = ptx::pinned(window.at(row, k));
  }

  __device__ void load(std::uint32_t stage) {
    const int length = along_k ? k_left_ : rows_left_;
    // The rest of a vector that the edge cuts may lie past the allocation.
    const bool in_words = !is_aligned_ || (length > 0 && length < quad);
    if (in_words) [[unlikely]] {
      for_each_vector(stage, [&](std::uint32_t to, const std::byte* from, bool is_inside) {
        for_each_index<quad>([&](int i) {
          ptx::cp_async_word(to + 4 * i, from + word_bytes_ * i, is_inside && i < length);
        });
      });
    }
    const std::byte* end =
        for_each_vector(stage, [&](std::uint32_t to, const std::byte* from, bool is_inside) {
          ptx::cp_async(to, from, is_inside && length > 0, !in_words);
        });
    source_ = along_k ? source_ + layout.tile_k * word_bytes_ : end;
    k_left_ -= layout.tile_k;
  }

 private:
  static constexpr bool along_k = major == Major::k;
  static constexpr bool takes_any = side == Side::b && layout.tile_m <= skinny_m;
  static constexpr VectorCopy copy() { return {layout, side, major}; }

  /// Returns the source of the pass after the last.
  __device__ const std::byte* for_each_vector(std::uint32_t stage, auto visit) const {
    const std::byte* source = source_;
#pragma unroll
    for (int pass = 0; pass < copy().passes; ++pass, source += pass_bytes_) {
      const auto [row, k] = copy().place_of(0, pass);
      const int offset = layout.byte(side, major, row, k) - layout.byte(side, major, 0, 0);
      visit(stage + destination_ + offset, source, along_k ? row < rows_left_ : k < k_left_);
    }
    return source;
  }

  const std::byte* source_;
  std::int64_t pass_bytes_, word_bytes_;
  bool is_aligned_;
  std::uint32_t destination_;
  int rows_left_, k_left_;
};

}  // namespace tilewright::simt_sliced
