// The terms that the fast stores take: they are asked for before the mainloop, and arrive during
// it.
#pragma once

#include <cstdint>

#include "core/integer.hpp"
#include "gemm/epilogue/epilogue.hpp"
#include "ptx/warp.cuh"

namespace tilewright {

/// The bias and the scales of a warp's accumulators, 16 rows by `n` columns. If those are
/// `transposed`, their rows are columns of D. A kernel that does without scales saves the
/// registers.
template <int n, bool takes_scales, bool transposed>
class PrefetchedTerms {
 public:
  /// The accumulators' corner is at (`row`, `col`), on their own axes.
  __device__ void load(const Epilogue& e, int row, int col) {
    const int last_row = static_cast<int>(transposed ? e.n : e.m) - 1;
    const int last_col = static_cast<int>(transposed ? e.m : e.n) - 1;
    const auto row_of = [&](int i) { return min(row + ptx::lane_index() / 4 + 8 * i, last_row); };
    const auto col_of = [&](int i) {
      return min(col + i * ptx::warp_size + ptx::lane_index(), last_col);
    };
    if (const Operand& bias = e.terms[Term::bias]; bias.data != nullptr) {
#pragma unroll
      for (int i = 0; i < (transposed ? 2 : rounds); ++i) {
        bias_[i] =
            load_bits(bias.data, bias.dtype, bias.index(0, 0, transposed ? row_of(i) : col_of(i)));
      }
    }
    if constexpr (takes_scales) {
      const auto scale_a = [&](int at) { return e.load<Term::scale_a>(0, at, 0); };
      const auto scale_b = [&](int at) { return e.load<Term::scale_b>(0, 0, at); };
#pragma unroll
      for (int i = 0; i < rounds; ++i) {
        col_scales_[i] = transposed ? scale_a(col_of(i)) : scale_b(col_of(i));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        row_scales_[i] = transposed ? scale_b(row_of(i)) : scale_a(row_of(i));
      }
    }
  }

  /// This lane's terms in `count` fragments, from `first` on. Without `has_bias` the bias is 0.
  template <int count, bool has_bias = true>
  struct At {
    template <Term term>
    [[nodiscard]] static constexpr bool has() {
      return term == Term::bias ? has_bias
                                : takes_scales && (term == Term::scale_a || term == Term::scale_b);
    }

    template <Term term>
    [[nodiscard]] __device__ Values<4 * count> get() const {
      Values<4 * count> values;
#pragma unroll
      for (int i = 0; i < count; ++i) {
        float4 four = by_rows(Epilogue::identity<term>, Epilogue::identity<term>);
        if constexpr (has<term>()) four = terms.template at<term>(epilogue, first + i);
        values[4 * i] = four.x;
        values[4 * i + 1] = four.y;
        values[4 * i + 2] = four.z;
        values[4 * i + 3] = four.w;
      }
      return values;
    }

    const PrefetchedTerms& terms;
    const Epilogue& epilogue;
    int first;
  };

 private:
  static constexpr int rounds = ceil_div(n, ptx::warp_size);  ///< Lanes take columns in turn.

  template <Term term>
  [[nodiscard]] __device__ float4 at(const Epilogue& e, int fragment) const {
    static_assert(term == Term::bias || term == Term::scale_a || term == Term::scale_b);
    const auto bias = [&](std::uint32_t bits) {
      return Epilogue::admit<Term::bias>(from_bits(bits, e.terms[Term::bias].dtype));
    };
    if constexpr (term == Term::bias && transposed) {
      return by_rows(bias(bias_[0]), bias(bias_[1]));
    } else if constexpr (term == Term::bias) {
      return by_columns(fragment, bias(round_of(bias_, fragment)));
    } else if constexpr ((term == Term::scale_b) == transposed) {
      return by_rows(row_scales_[0], row_scales_[1]);
    } else {
      return by_columns(fragment, round_of(col_scales_, fragment));
    }
  }

  static __device__ float4 by_rows(float top, float bottom) { return {top, top, bottom, bottom}; }

  static __device__ float4 by_columns(int fragment, float round) {
    // A shuffle takes its lane modulo the warp's size.
    const int lane = fragment * 8 + ptx::lane_index() % 4 * 2;
    const float left = __shfl_sync(~0U, round, lane);
    const float right = __shfl_sync(~0U, round, lane + 1);
    return {left, right, left, right};
  }

  /// Only a constant can index registers, and the fragment need not be one.
  template <class T, int size>
  static __device__ T round_of(const T (&all)[size], int fragment) {
    T held = all[0];
#pragma unroll
    for (int i = 1; i < size; ++i) {
      const T next = all[i];
      held = fragment >= 4 * i ? next : held;
    }
    return held;
  }

  std::uint32_t bias_[transposed ? 2 : rounds] =
      {};  ///< Converting on arrival would stall the warp.
  float col_scales_[rounds] = {};
  float row_scales_[2] = {};
};

}  // namespace tilewright
