// The store of the skinny kernels, straight from registers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gemm/epilogue/fragment_store.hpp"
#include "gemm/epilogue/prefetched_terms.cuh"
#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// A warp's store for the fragments of one strip of D. In each fragment a lane holds two
/// neighbouring rows (x and y, z and w) of two columns that are eight apart.
///
/// The next kernel waits on these stores, and a lone warp runs only an instruction every five
/// cycles or so. A kernel therefore builds its store before its mainloop, leaving little to do.
///
/// It prefetches scales if it is told the most rows that D can have, as `scaled_rows`.
template <int scaled_rows = 0>
class FragmentStore {
 public:
  /// The strip starts at `first_col`, which is even, and stops short at `end_col`. The previous
  /// kernel must have ended.
  __device__ FragmentStore(const Epilogue& epilogue, FragmentMode mode, int batch, int first_col,
                           int end_col)
      : epilogue_(epilogue),
        mode_(mode),
        batch_(batch),
        row_(ptx::lane_index() % 4 * 2),
        col_(first_col + ptx::lane_index() / 4),
        end_col_(end_col) {
    const Operand& d = epilogue.d;
    const bool along_n = mode.pairs == Pairs::along_n;
    const int pair_col = along_n && col_ % 2 == 1 ? col_ + 7 : col_;
    const int rows = static_cast<int>(epilogue.m) - row_;
    first_pair_ = ptx::pinned(static_cast<std::uint16_t*>(epilogue.output()) +
                              d.index(batch, row_, pair_col));
    second_pair_ = ptx::pinned(first_pair_ + (along_n ? d.row_stride : 8 * d.col_stride));
    first_rows_ = ptx::pinned(pair_col < end_col ? rows : 0);
    second_rows_ = ptx::pinned(along_n ? first_rows_ - 1 : (col_ + 8 < end_col ? rows : 0));
    terms_.load(epilogue, first_col, 0);
  }

  /// Finishes and writes fragments `first`, `first + step` and so on below `end`, taking the
  /// accumulators of each from `next(accumulate)`, which adds their shares in that type.
  __device__ void store(int first, int end, int step, auto next) const {
    if (mode_.pairs == Pairs::none) [[unlikely]] {
#pragma unroll 1
      for (int i = first; i < end; i += step)
        store_elements(i * fragment_m, next(mode_.accumulate));
      return;
    }
    const auto store_all = [&](DType accumulate, auto finish) {
#pragma unroll 1
      for (int i = first; i < end; i += step) {
        const float4 four = next(accumulate);
        const Values<4> v = finish(Values<4>{four.x, four.y, four.z, four.w}, i);
        const auto pair = [&](int j) {
          return mode_.is_f16 ? ptx::pack<f16>(v[j], v[j + 1]) : ptx::pack<bf16>(v[j], v[j + 1]);
        };
        store_pairs(i * fragment_m, pair(0), pair(2));
      }
    };
    if (mode_.is_plain) {
      store_all(f32, [&](const Values<4>& v, int i) {
        return epilogue_.combine(v, typename Terms::template At<1, false>{terms_, epilogue_, i});
      });
    } else {
      store_all(mode_.accumulate, [&](const Values<4>& v, int i) {
        return epilogue_.finish(v, typename Terms::template At<1>{terms_, epilogue_, i});
      });
    }
  }

 private:
  using Pairs = FragmentMode::Pairs;
  using Terms = PrefetchedTerms<std::max(scaled_rows, 1), (scaled_rows > 0), true>;

  /// `left` and `right` are this lane's two rows of each of its columns.
  __device__ void store_pairs(int row, std::uint32_t left, std::uint32_t right) const {
    // For pairs along N, the lanes of neighbouring columns trade: the even one ends up with both
    // left columns, and the odd one with both right ones. Each store then fills whole sectors.
    const bool is_odd = col_ % 2 == 1;
    const std::uint32_t traded = __shfl_xor_sync(~0U, is_odd ? left : right, 4);
    const std::uint32_t low = is_odd ? traded : left;
    const std::uint32_t high = is_odd ? right : traded;
    const bool along_n = mode_.pairs == Pairs::along_n;
    const std::int64_t offset = row * epilogue_.d.row_stride;
    ptx::store_global_if(row < first_rows_, first_pair_ + offset,
                         along_n ? __byte_perm(low, high, 0x5410) : left);
    ptx::store_global_if(row < second_rows_, second_pair_ + offset,
                         along_n ? __byte_perm(low, high, 0x7632) : right);
  }

  __device__ void store_elements(int row, float4 four) const {
#pragma unroll 1
    for (int col = col_; col < min(end_col_, col_ + fragment_n); col += 8) {
      epilogue_.store(four.x, batch_, row + row_, col);
      epilogue_.store(four.y, batch_, row + row_ + 1, col);
      four = {four.z, four.w, 0, 0};
    }
  }

  const Epilogue& epilogue_;
  FragmentMode mode_;
  int batch_, row_, col_, end_col_;
  // Where this lane's two pairs go in the first fragment, and below which row each is inside D.
  std::uint16_t* first_pair_;
  std::uint16_t* second_pair_;
  int first_rows_, second_rows_;
  Terms terms_;
};

}  // namespace tilewright
