// The terms of a skinny kernel's strip: they are asked for before the mainloop, and arrive during
// it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.hpp"
#include "gemm/epilogue/fragment_store.hpp"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// The bias, and the scales if D has at most `scaled_rows` rows; a kernel that does without those
/// saves the registers. Of C it holds `depth` fragments at a time.
template <int scaled_rows, int depth>
class PrefetchedTerms {
 public:
  /// `at` is this lane's first element in the strip's first fragment.
  __device__ void load_vectors(const Epilogue& e, TilePlace at) {
    const auto col_of = [&](int i) { return min(at.col + 8 * i, static_cast<int>(e.n) - 1); };
    if (const Operand& bias = e.terms[Term::bias]; bias.data != nullptr) {
      for_each_index<2>(
          [&](int i) { bias_[i] = load_bits(bias.data, bias.dtype, bias.index(0, 0, col_of(i))); });
    }
    if constexpr (scaled_rows > 0) {
      for_each_index<rounds>([&](int i) {
        const int row = min(i * ptx::warp_size + ptx::lane_index(), static_cast<int>(e.m) - 1);
        row_scales_[i] = e.load<Term::scale_a>(0, row, 0);
      });
      for_each_index<2>([&](int i) { col_scales_[i] = e.load<Term::scale_b>(0, 0, col_of(i)); });
    }
  }

  /// Of fragments `first`, `first + step` and so on, in columns short of `end_col`.
  __device__ void load_c(const Epilogue& e, TilePlace at, int end_col, int first, int step) {
    const Operand& c = e.terms[Term::c];
    with_constant<2, 4>(c.dtype == f32 ? 4 : 2, [&]<class Size>(Size) {
      constexpr int size = Size::value;
      int row = at.row + first * fragment_m;
      const auto* corner =
          static_cast<const std::byte*>(c.data) + c.index(at.batch, row, at.col) * size;
      for_each_index<depth>([&](int i) {
        for_each_index<4>([&](int j) {
          c_[i][j] = ptx::load_global_if<size>(row + j % 2 < e.m && at.col + j / 2 * 8 < end_col,
                                               corner + c.index(0, j % 2, j / 2 * 8) * size);
        });
        row += step * fragment_m;
        corner += step * fragment_m * c.row_stride * size;
      });
    });
  }

  /// Moves on to C's next fragment.
  __device__ void pop_c() {
    for_each_index<4 * (depth - 1)>([&](int i) { c_[i / 4][i % 4] = c_[i / 4 + 1][i % 4]; });
  }

  /// This lane's terms in one fragment. Without `has_addends` there is neither a bias nor C, and
  /// with it an absent one is zeros.
  template <bool has_addends>
  struct At {
    template <Term term>
    [[nodiscard]] static constexpr bool has() {
      return is_scale<term> ? scaled_rows > 0 : has_addends;
    }

    template <Term term>
    [[nodiscard]] __device__ Values<4> get() const {
      constexpr float identity = Epilogue::identity<term>;
      if constexpr (has<term>()) {
        return terms.template at<term>(epilogue, fragment);
      } else {
        return {identity, identity, identity, identity};
      }
    }

    const PrefetchedTerms& terms;
    const Epilogue& epilogue;
    int fragment;
  };

 private:
  static constexpr int rounds = ceil_div(std::max(scaled_rows, 1), ptx::warp_size);

  template <Term term>
  [[nodiscard]] __device__ Values<4> at(const Epilogue& e, int fragment) const {
    const auto widen = [&](std::uint32_t bits) {
      return Epilogue::admit<term>(from_bits(bits, e.terms[term].dtype));
    };
    if constexpr (term == Term::c) {
      return {widen(c_[0][0]), widen(c_[0][1]), widen(c_[0][2]), widen(c_[0][3])};
    } else if constexpr (term == Term::bias) {
      return by_columns(widen(bias_[0]), widen(bias_[1]));
    } else if constexpr (term == Term::scale_b) {
      return by_columns(col_scales_[0], col_scales_[1]);
    } else {
      static_assert(term == Term::scale_a);
      // Only a constant can index registers, and a shuffle takes its lane modulo the warp's size.
      float held = row_scales_[0];
      for_each_index<rounds>([&](int i) {
        const float next = row_scales_[i];
        held = fragment >= 4 * i ? next : held;
      });
      const int lane = fragment * fragment_m + ptx::lane_index() % 4 * 2;
      const float top = __shfl_sync(~0U, held, lane);
      const float bottom = __shfl_sync(~0U, held, lane + 1);
      return {top, bottom, top, bottom};
    }
  }

  static __device__ Values<4> by_columns(float left, float right) {
    return {left, left, right, right};
  }

  // Converting on arrival would stall the warp.
  std::uint32_t bias_[2] = {};
  std::uint32_t c_[depth][4] = {};
  float row_scales_[rounds] = {};  ///< Lanes take rows in turn.
  float col_scales_[2] = {};
};

}  // namespace tilewright
