// On Hopper a warpgroup finishes its part of a large tile a subtile at a time: 64 rows by 32
// columns of accumulators, which is 16 for each thread. A tile may end in a half subtile.
#pragma once

#include <algorithm>

#include "core/integer.hpp"
#include "gemm/epilogue/epilogue.hpp"

namespace tilewright {

inline constexpr int subtile_m = 64;
inline constexpr int subtile_n = 32;
inline constexpr int subtile_bytes = subtile_m * subtile_n * sizeof(float);

/// A thread's part of a subtile, as four fragments of `ptx::Accumulators`.
using Subtile = Values<subtile_n / 2>;

/// A thread's accumulators in `rows` rows of subtiles, `n` columns wide.
template <int rows, int n>
struct Subtiles {
  static constexpr int in_a_row = ceil_div(n, subtile_n);
  static constexpr int count = rows * in_a_row;
  static constexpr int size = rows * n / 2;
  /// The values that its slower stores may take at a time, in the registers that are left.
  static constexpr int at_once = size > 128 ? 2 : 16;

  [[nodiscard]] static constexpr bool is_half(int index) {
    return n % subtile_n != 0 && index == n / subtile_n;
  }

  /// Only constants can index registers. A half subtile repeats itself.
  [[nodiscard]] constexpr Subtile at(int row, int index) const {
    Subtile subtile{};
    for_each_index<subtile_n / 2>([&](int i) {
      subtile[i] = values[row * n / 2 + index * subtile_n / 2 + (is_half(index) ? i % 8 : i)];
    });
    return subtile;
  }

  Values<size> values;
};

/// The subtiles that a warpgroup finishes in one tile, row by row.
class SubtileWalk {
 public:
  /// Which of a row's subtiles.
  struct Share {
    int first = 0, step = 1;
  };

  /// The warpgroup has `rows` rows of `end` subtiles from `corner` on. Those below D are left out.
  constexpr SubtileWalk(const TileEpilogue& epilogue, TilePlace corner, int rows, int end,
                        Share share)
      : corner_(corner),
        share_(share),
        index_(share.first),
        end_(end),
        rows_(index_ < end && corner.col < epilogue.cols
                  ? std::min(ceil_div(epilogue.rows - corner.row, subtile_m), rows)
                  : 0) {}

  [[nodiscard]] constexpr bool is_done() const { return row_ >= rows_; }
  [[nodiscard]] constexpr int rows() const { return rows_; }
  [[nodiscard]] constexpr int row() const { return row_; }
  [[nodiscard]] constexpr int index() const { return index_; }  ///< In its row.

  [[nodiscard]] constexpr TilePlace corner() const { return corner_; }
  [[nodiscard]] constexpr TilePlace place() const {
    return {corner_.batch, corner_.row + row_ * subtile_m, corner_.col + index_ * subtile_n};
  }

  constexpr void advance(int count = 1) {
    index_ += count * share_.step;
    if (index_ < end_) return;
    index_ = share_.first;
    ++row_;
  }

 private:
  TilePlace corner_;
  Share share_;
  int index_, end_;
  int row_ = 0, rows_;
};

}  // namespace tilewright
