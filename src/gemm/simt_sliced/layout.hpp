// The tiles of the sliced-K kernel, and which thread touches which part of shared memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/chunk.hpp"
#include "core/format.hpp"
#include "core/integer.hpp"
#include "gemm/simt/layout.hpp"

namespace tilewright::simt_sliced {

/// The floats of one 16-byte access.
inline constexpr int quad = 4;

/// The largest cluster that every GPU with clusters can run.
inline constexpr int max_split = 8;

/// The height of the tallest skinny tile.
inline constexpr int skinny_m = 16;

enum class Side : std::uint8_t { a, b };

/// A thread's part in multiplying: the first of its quads of rows, of columns and of K.
struct Seat {
  int row_quad, col_quad, slice;
};

struct Layout {
  [[nodiscard]] constexpr int threads_m() const { return tile_m / thread_m; }
  [[nodiscard]] constexpr int threads_n() const { return tile_n / thread_n; }
  [[nodiscard]] constexpr int slices() const { return threads / (threads_m() * threads_n()); }

  /// How much of a step's K each slice takes.
  [[nodiscard]] constexpr int depth() const { return tile_k / slices(); }

  /// Lanes 1 apart share their rows and lanes 2 apart their columns, which halves the cost of a
  /// load (simt/layout.hpp).
  [[nodiscard]] constexpr Seat seat_of(int thread) const {
    const int pair = std::min(threads_m(), 2);
    const int rest = thread / (2 * pair);
    return {.row_quad = thread / 2 % pair + rest / (threads_n() / 2) % (threads_m() / pair) * pair,
            .col_quad = thread % 2 + rest % (threads_n() / 2) * 2,
            .slice = thread / (threads_m() * threads_n())};
  }

  // A stage holds A as a line for each k, and then B as it lies in memory. Padding spreads the
  // threads that read at once over the banks.

  [[nodiscard]] constexpr int a_byte(int row, int k) const {
    return k * (tile_m / quad | 1) * chunk_bytes + row * 4;
  }

  [[nodiscard]] constexpr int b_byte(Major major, int col, int k) const {
    const int in_b = major == Major::k ? (col * tile_k + k) * 4 + col / quad * chunk_bytes
                                       : (k * tile_n + col) * 4;
    return a_byte(0, tile_k) + in_b;
  }

  [[nodiscard]] constexpr int byte(Side side, Major major, int index, int k) const {
    return side == Side::a ? a_byte(index, k) : b_byte(major, index, k);
  }

  [[nodiscard]] constexpr int stage_bytes() const {
    return round_up(std::max(b_byte(Major::k, tile_n, 0), b_byte(Major::mn, 0, tile_k)), 128);
  }

  // After the mainloop the stages hold each slice's accumulators, as quads of rows.

  [[nodiscard]] constexpr int row_quads() const { return tile_m / quad; }

  /// Writers are four columns apart and readers one, and the padding suits both.
  [[nodiscard]] constexpr int partial_byte(int slice, int row_quad, unsigned col) const {
    const int pitch = tile_n + tile_n / 8 + 2;
    return ((slice * row_quads() + row_quad) * pitch + static_cast<int>(col + col / 8)) *
           chunk_bytes;
  }

  // Under split-K, a barrier and a reduction buffer follow.

  [[nodiscard]] constexpr int barrier_byte() const {
    return round_up(std::max(stages * stage_bytes(), partial_byte(slices(), 0, 0)), 128);
  }

  [[nodiscard]] constexpr int reduction_byte(int slot, int col) const {
    return barrier_byte() + 128 + (slot * tile_n + col) * chunk_bytes;
  }

  [[nodiscard]] constexpr int shared_bytes(int split) const {
    return split == 1 ? barrier_byte() : reduction_byte(round_up(row_quads(), split), 0);
  }

  int tile_m, tile_n, tile_k;
  int thread_m, thread_n;  ///< A thread's accumulators.
  int threads;
  int stages;
  int blocks_per_sm;
};

/// How the block copies a stage of A, an element for each thread at a time.
struct ElementCopy {
  constexpr explicit ElementCopy(const Layout& layout)
      : rows(std::min(layout.tile_m, layout.threads / simt::tile_k)), ks(layout.threads / rows) {}

  [[nodiscard]] constexpr simt::CopyPlace place_of(int thread, bool along_k) const {
    const int group = rows * simt::tile_k;
    simt::CopyPlace place(thread % group, group, along_k);
    place.k += thread / group * simt::tile_k;
    return place;
  }

  int rows, ks;  ///< That one pass covers.
};

/// The same for either input, in quads along its major axis.
struct VectorCopy {
  struct Place {
    int index, k;
  };

  constexpr VectorCopy(const Layout& layout, Side side, Major major)
      : along_k(major == Major::k),
        length(side == Side::a ? layout.tile_m : layout.tile_n),
        line_quads((along_k ? layout.tile_k : length) / quad),
        lines(layout.threads / line_quads),
        passes(length * layout.tile_k / quad / layout.threads) {}

  [[nodiscard]] constexpr Place place_of(int thread, int pass) const {
    const int line = thread / line_quads + pass * lines;
    const int along = thread % line_quads * quad;
    return along_k ? Place{line, along} : Place{along, line};
  }

  bool along_k;
  int length;
  int line_quads;
  int lines;  ///< That one pass covers.
  int passes;
};

// clang-format off
inline constexpr auto layouts = std::to_array<Layout>({
    // tile      thread  threads  stages  blocks
    { 4, 32, 64,  4, 4,  128,     6,      4},
    { 4, 64, 64,  4, 4,  128,     4,      3},
    { 8, 32, 64,  8, 4,  128,     5,      4},
    {16, 32, 64,  8, 4,  128,     4,      4},
    {16, 64, 64,  8, 8,  128,     3,      3},
    {32, 32, 32,  8, 4,  128,     5,      4},
    {32, 64, 32,  8, 8,  128,     4,      3},
    {64, 64, 16,  8, 8,  128,     5,      3},
});
// clang-format on

}  // namespace tilewright::simt_sliced
