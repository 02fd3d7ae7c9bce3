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
/// `PrefetchedTerms` explains the parameters. With a depth of 0, C waits until after the mainloop.
template <int scaled_rows = 0, int c_depth = 1>
class FragmentStore {
 public:
  /// Those that a warp finishes: `first`, `first + step` and so on below `end`.
  struct Fragments {
    int first, end, step;
  };

  /// The strip starts at `first_col`, which is even, and stops short at `end_col`. The previous
  /// kernel must have ended.
  __device__ FragmentStore(const Epilogue& epilogue, FragmentMode mode, int batch, int first_col,
                           int end_col, Fragments fragments)
      : epilogue_(epilogue),
        mode_(mode),
        batch_(batch),
        row_(ptx::lane_index() % 4 * 2),
        col_(first_col + ptx::lane_index() / 4),
        end_col_(end_col),
        fragments_(fragments) {
    const Operand& d = epilogue.d;
    const bool along_n = mode.pairs == Pairs::along_n;
    const int pair_col = along_n && col_ % 2 == 1 ? col_ + 7 : col_;
    const int rows = static_cast<int>(epilogue.m) - row_;
    first_pair_ = ptx::pinned(static_cast<std::uint16_t*>(epilogue.output()) +
                              d.index(batch, row_, pair_col));
    first_rows_ = ptx::pinned(pair_col < end_col ? rows : 0);
    second_rows_ = ptx::pinned(along_n ? first_rows_ - 1 : (col_ + 8 < end_col ? rows : 0));
    terms_.load_vectors(epilogue, {batch_, row_, col_});
    if (c_depth > 0 && reads_c()) load_c(fragments.first);
  }

  /// Finishes and writes its fragments, taking the accumulators of each from `next(accumulate)`,
  /// which adds their shares in that type. It `holds_all_c` if it has at most `c_depth` of them.
  template <bool holds_all_c = false>
  __device__ void store(auto next) {
    const auto [first, end, step] = fragments_;
    if (mode_.is_plain) return store_plain(next);
    int held = reads_c() ? c_depth : end;  // Fragments of C, which is otherwise all zeros.
    const auto for_each_fragment = [&](auto store_one) {
#pragma unroll 1
      for (int i = first; i < end; i += step, --held) {
        if (!holds_all_c && held == 0) [[unlikely]] {
          load_c(i);
          held = std::max(c_depth, 1);
        }
        store_one(i * fragment_m, At<true>{terms_, epilogue_, i});
        terms_.pop_c();
      }
    };
    if (mode_.is_common) {
      return for_each_fragment([&](int row, const auto& terms) {
        store_pairs(row, epilogue_.combine(values_of(next(f32)), terms));
      });
    }
    for_each_fragment([&](int row, const auto& terms) {
      const Values<4> accumulators = values_of(next(mode_.accumulate));
      if (!mode_.prefetches_terms) return store_slowly(row, accumulators);
      store_any(row, epilogue_.finish(accumulators, terms));
    });
  }

  /// The same in far less code, for a kernel whose epilogue never has a term.
  __device__ void store_without_terms(auto next) const {
    if (mode_.is_plain) return store_plain(next);
#pragma unroll 1
    for (int i = fragments_.first; i < fragments_.end; i += fragments_.step) {
      store_any(i * fragment_m, epilogue_.finish(values_of(next(mode_.accumulate)),
                                                 At<false>{terms_, epilogue_, i}));
    }
  }

 private:
  using Pairs = FragmentMode::Pairs;
  using Terms = PrefetchedTerms<scaled_rows, std::max(c_depth, 1)>;
  template <bool has_addends>
  using At = Terms::template At<has_addends>;

  [[nodiscard]] __device__ bool reads_c() const { return epilogue_.terms[Term::c].data != nullptr; }

  __device__ void load_c(int first) {
    terms_.load_c(epilogue_, {batch_, row_, col_}, end_col_, first, fragments_.step);
  }

  static __device__ Values<4> values_of(float4 four) { return {four.x, four.y, four.z, four.w}; }

  __device__ void store_plain(auto next) const {
    const auto [first, end, step] = fragments_;
#pragma unroll 1
    for (int i = first; i < end; i += step) {
      store_pairs(i * fragment_m,
                  epilogue_.combine(values_of(next(f32)), At<false>{terms_, epilogue_, i}));
    }
  }

  __device__ void store_any(int row, const Values<4>& v) const {
    mode_.pairs != Pairs::none ? store_pairs(row, v) : store_elements(row, v);
  }

  __device__ void store_pairs(int row, const Values<4>& v) const {
    const auto pair = [&](int j) {
      return mode_.is_f16 ? ptx::pack<f16>(v[j], v[j + 1]) : ptx::pack<bf16>(v[j], v[j + 1]);
    };
    const std::uint32_t left = pair(0);  // This lane's two rows of each of its columns.
    const std::uint32_t right = pair(2);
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
    ptx::store_global_if(row < second_rows_, first_pair_ + offset + mode_.pair_gap,
                         along_n ? __byte_perm(low, high, 0x7632) : right);
  }

  __device__ void store_elements(int row, const Values<4>& v) const {
    const Operand& d = epilogue_.d;
    const std::int64_t corner = d.index(batch_, row + row_, col_);
    const auto store_as = [&]<class Word>(int i, Word word) {
      ptx::store_global_if(
          row + row_ + i % 2 < epilogue_.m && col_ + i / 2 * 8 < end_col_,
          static_cast<Word*>(epilogue_.output()) + corner + d.index(0, i % 2, i / 2 * 8), word);
    };
    if (d.dtype == f32) {
      for_each_index<4>([&](int i) { store_as(i, __float_as_uint(v[i])); });
    } else {
      for_each_index<4>([&](int i) {
        store_as(i, static_cast<std::uint16_t>(mode_.is_f16 ? ptx::pack<f16>(v[i], 0)
                                                            : ptx::pack<bf16>(v[i], 0)));
      });
    }
  }

  /// Loads each element's terms when it needs them.
  __device__ void store_slowly(int row, Values<4> v) const {
#pragma unroll 1
    for (int i = 0; i < 4 && col_ + i / 2 * 8 < end_col_; ++i) {
      epilogue_.store(v[0], batch_, row + row_ + i % 2, col_ + i / 2 * 8);
      v = {v[1], v[2], v[3], 0};
    }
  }

  const Epilogue& epilogue_;
  FragmentMode mode_;
  int batch_, row_, col_, end_col_;
  Fragments fragments_;
  // Where this lane's first pair goes in the first fragment, and below which row each is inside D.
  std::uint16_t* first_pair_;
  int first_rows_, second_rows_;
  Terms terms_;
};

}  // namespace tilewright
