// Tokens in fp8, as the kernel that multiplies them by an fp8 weight's codes wants them.
#pragma once

#include <cstdint>

#include "core/encoding.hpp"
#include "core/integer.hpp"

namespace tilewright::quantized {

/// Values are shuffled within runs of so many.
inline constexpr int token_run = 16;

/// Lane t of a quad holds elements 2t, 2t + 1, 2t + 8 and 2t + 9 of a run: columns of a brick, and
/// tokens of the accumulators. In this order those are neighbours.
[[nodiscard]] constexpr int place_in_run(int index) {
  return index % 8 / 2 * 4 + index / 8 * 2 + index % 2;
}

/// A line for each block of K, with a scale for each token. Lines are padded to whole tiles.
struct TokenScales {
  static constexpr int granule = 384;

  constexpr TokenScales(std::int64_t tokens, std::int64_t k)
      : pitch(round_up(tokens, granule)), lines(ceil_div(k, scale_block)) {}

  /// For one matrix.
  [[nodiscard]] constexpr std::int64_t size() const { return lines * pitch; }

  [[nodiscard]] constexpr std::int64_t index(std::int64_t token, std::int64_t line) const {
    const auto within = static_cast<int>(token % token_run);
    return line * pitch + token - within + place_in_run(within);
  }

  std::int64_t pitch, lines;
};

}  // namespace tilewright::quantized
