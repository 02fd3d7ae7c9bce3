// Prepares the tokens for a quantised weight: gathers their columns into its order, or rounds them
// to fp8. The host and the GPU share the arithmetic here, and write the same bits.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/chunk.hpp"
#include "core/element.hpp"
#include "core/problem.hpp"
#include "formats/quantized/tokens.hpp"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"

namespace tilewright::quantized {

struct TokenPass {
  /// What shares a scale.
  enum class Rounding : std::uint8_t { none, by_token, by_block };

  struct Token {
    std::int64_t matrix, row;
  };

  /// `token_run` neighbours in a row of the target.
  struct Run {
    float values[token_run];
  };

  [[nodiscard]] constexpr Token token(std::int64_t index) const {
    return {index / rows, index % rows};
  }

  /// Zero past the row's end.
  [[nodiscard]] __host__ __device__ float load(Token token, std::int64_t col) const {
    if (col >= cols) return 0;
    if (order != nullptr) col = order[col];
    if (col < 0) return 0;
    return load_output_element(source.data, source.dtype,
                               source.index(token.matrix, token.row, col));
  }

  [[nodiscard]] static __host__ __device__ float largest_of(const Run& run, float largest = 0) {
    for_each_index<token_run>([&](int i) { largest = fmaxf(largest, fabsf(run.values[i])); });
    return largest;
  }

  [[nodiscard]] static __host__ __device__ float scale_for(float largest) {
    return fmaxf(largest, 1e-4F) / 448;
  }

  /// A target in fp8 gets the codes, and any other gets their values.
  __host__ __device__ void store(Token token, std::int64_t col, Run run, float scale) const {
    auto* const to = static_cast<std::byte*>(const_cast<void*>(target.data)) +
                     (target.index(token.matrix, token.row, 0) + col) * size_of(target.dtype);
    if (rounding != Rounding::none) {
      Chunk codes{};
      for_each_index<token_run>([&](int i) {
        const std::uint32_t code = to_e4m3(run.values[i] / scale);
        codes.words[place_in_run(i) / 4] |= code << place_in_run(i) % 4 * 8;
      });
      if (target.dtype == e4m3) {
        if (col % scale_block == 0) {
          const TokenScales layout(rows, cols);
          scales[token.matrix * layout.size() + layout.index(token.row, col / scale_block)] = scale;
        }
        return write(to, codes);
      }
      for_each_index<token_run>([&](int i) {
        const int place = place_in_run(i);
        run.values[i] = scale * from_e4m3(codes.words[place / 4] >> place % 4 * 8 & 0xFF);
      });
    }
    store_chunks(to, target.dtype, run.values, cols - col);
  }

  Operand source, target;  ///< The target's rows are contiguous, and padded to whole chunks.
  std::int64_t matrices, rows;
  std::int64_t cols;          ///< Of the target.
  const std::int32_t* order;  ///< As a `Gather` has it, or null.
  Rounding rounding;
  float* scales;  ///< `TokenScales` for each matrix, if the target is in fp8.
};

void run_on_host(const TokenPass& pass);
void launch(const TokenPass& pass, const LaunchContext& context);

[[nodiscard]] EntryPoint token_pass_entry_point();

}  // namespace tilewright::quantized
