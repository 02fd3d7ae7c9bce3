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

  /// Zero past the row's end. All the loads go out before any is used.
  [[nodiscard]] __host__ __device__ Run load(Token token, int col) const {
    int places[token_run];
    for_each_index<token_run>([&](int i) {
      places[i] = col + i >= cols ? -1 : order != nullptr ? order[col + i] : col + i;
    });
    Run run;
    const std::int64_t start = source.index(token.matrix, token.row, 0);
    with_constant<f16, bf16, f32>(source.dtype, [&]<class Type>(Type) {
      for_each_index<token_run>([&](int i) {
        const std::int64_t index = start + (places[i] < 0 ? 0 : places[i]) * source.col_stride;
        const float value = load_output_element(source.data, Type::value, index);
        run.values[i] = places[i] < 0 ? 0 : value;
      });
    });
    return run;
  }

  [[nodiscard]] static __host__ __device__ float largest_of(const Run& run, float largest = 0) {
    for_each_index<token_run>([&](int i) { largest = fmaxf(largest, fabsf(run.values[i])); });
    return largest;
  }

  [[nodiscard]] static __host__ __device__ float scale_for(float largest) {
    return fmaxf(largest, 1e-4F) / 448;
  }

  /// A target in fp8 gets the codes, and any other gets their values.
  __host__ __device__ void store(Token token, int col, Run run, float scale) const {
    auto* const to = static_cast<std::byte*>(const_cast<void*>(target.data)) +
                     (target.index(token.matrix, token.row, 0) + col) * size_of(target.dtype);
    if (rounding != Rounding::none) {
      Chunk codes{};
      const float inverse = 1 / scale;
      for_each_index<token_run>([&](int i) {
        // The quotient, correctly rounded, at a fraction of a division's cost.
        const float rough = run.values[i] * inverse;
        const std::uint32_t code =
            to_e4m3(fmaf(fmaf(-rough, scale, run.values[i]), inverse, rough));
        codes.words[place_in_run(i) / 4] |= code << place_in_run(i) % 4 * 8;
      });
      if (target.dtype == e4m3) {
        if (col % scale_block == 0)
          scales[scale_layout.index(token.matrix, token.row, col / scale_block)] = scale;
        write(to, codes);
        return;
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
  int cols;                   ///< Of the target.
  const std::int32_t* order;  ///< As a `Gather` has it, or null.
  Rounding rounding;
  float* scales;  ///< If the target is in fp8.
  TokenScales scale_layout{rows, cols};
};

void run_on_host(const TokenPass& pass);
void launch(const TokenPass& pass, const LaunchContext& context);

[[nodiscard]] EntryPoint token_pass_entry_point();

}  // namespace tilewright::quantized
