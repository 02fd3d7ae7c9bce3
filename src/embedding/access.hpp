// How a feature's rows are divided among the threads of a lookup.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "embedding/table.hpp"

namespace tilewright::embedding {

/// The rows that a thread has in flight. More would cost registers, and so resident threads.
inline constexpr int rows_in_flight = 4;

/// How a thread reads its share of a row: a load of `items` neighbours at each of `steps`.
struct Access {
  [[nodiscard]] constexpr int share() const { return items * steps; }
  [[nodiscard]] constexpr int load_bytes() const { return items * item_bits / 8; }
  [[nodiscard]] constexpr bool is_vector() const { return items >= 4; }
  [[nodiscard]] constexpr bool is_quantized() const { return item_bits < 16; }

  /// A scale that is read byte by byte takes the registers of the other rows.
  [[nodiscard]] constexpr int depth() const {
    return is_quantized() && !is_vector() ? 1 : rows_in_flight;
  }

  int item_bits;
  DType dtype;  ///< Of the items, or of a quantised row's scale and bias.
  int items;
  int steps;
  bool evicts_first = false;  ///< From L1. That speeds up short rows, and slows long ones.
};

/// In bytes.
inline constexpr int max_short_row = 128;

/// A feature gets the first that its type, width and alignment allow.
inline constexpr std::array<Access, 15> accesses{{
    {32, f32, 4, 1},
    {16, f16, 8, 1},
    {16, bf16, 8, 1},
    {16, f16, 4, 2, true},
    {16, bf16, 4, 2, true},
    {8, f16, 4, 2},  // FBGEMM's codes are aligned only to four bytes.
    {8, f32, 8, 1},
    {8, f32, 4, 1},
    {4, f16, 8, 1},
    {32, f32, 1, 4},
    {16, f16, 1, 4},
    {16, bf16, 1, 4},
    {8, f16, 1, 4},
    {8, f32, 1, 4},
    {4, f16, 2, 2},
}};

/// They come first.
inline constexpr std::size_t vector_accesses = std::ranges::count_if(accesses, &Access::is_vector);

/// A feature, as the lookup kernels read it.
struct alignas(16) Source {
  explicit Source(const Feature& feature);

  const std::byte* items;  ///< The first of row 0.
  std::uint32_t rows;
  std::uint32_t stride;
  std::uint32_t padding;
  int bytes;      ///< Of a row's items.
  int scale_at;   ///< From `items`.
  int access;     ///< Its place in `accesses`.
  Divisor lanes;  ///< So many threads share a row.
  int dim;
  int column;  ///< In the output.
};

struct Sources {
  explicit Sources(std::span<const Feature> features);

  [[nodiscard]] bool have_equal_lanes() const {
    return lanes_before.back() == most_lanes * std::ssize(all);
  }

  std::vector<Source> all;
  std::vector<int> lanes_before{0};  ///< Of the features before each, and then of all.
  int most_lanes = 0;
  bool are_vectors = true;    ///< All of them.
  bool have_padding = false;  ///< Any of them.
};

}  // namespace tilewright::embedding
