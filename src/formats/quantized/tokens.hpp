// Tokens in fp8, as the kernel that multiplies them by an fp8 weight's codes wants them.
#pragma once

#include <cstdint>

#include "core/encoding.hpp"
#include "core/integer.hpp"

namespace tilewright::quantized {

/// Values are shuffled within runs of so many.
inline constexpr int token_run = 16;

/// Lane t of a quad holds columns 2t, 2t + 1, 2t + 8 and 2t + 9 of a run, which in a brick are
/// neighbours.
[[nodiscard]] constexpr int place_in_run(int index) {
  return index % 8 / 2 * 4 + index / 8 * 2 + index % 2;
}

/// A matrix has a line for each block of K, with a scale for each token.
struct TokenScales {
  constexpr TokenScales(std::int64_t tokens, std::int64_t k)
      : pitch(round_up(tokens, Encoding::rows)), size(ceil_div(k, scale_block) * pitch) {}

  [[nodiscard]] constexpr std::int64_t index(std::int64_t matrix, std::int64_t token,
                                             std::int64_t line) const {
    return matrix * size + line * pitch + token;
  }

  std::int64_t pitch, size;
};

}  // namespace tilewright::quantized
