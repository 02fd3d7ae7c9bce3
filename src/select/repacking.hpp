// An input that a configuration cannot read as it lies is first copied into the workspace:
//
//   | A along K | B along K | scales | the family's own workspace |
//
// This is the plan for that, and gemm/repack does the copying. Beside a quantised weight a copy may
// also gather the tokens, quantise them, or expand the weight. Only the last two leave scales.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "formats/quantized/tokens.hpp"
#include "select/family.hpp"
#include "select/roofline.hpp"

namespace tilewright {

[[nodiscard]] constexpr bool reaches(Reach reach, Major major) {
  return major == Major::k || reach == Reach::any ||
         (major == Major::mn && reach == Reach::aligned);
}

/// For the input whose `reach` this is.
[[nodiscard]] inline bool is_copied(const Config& config, Reach reach, const Descriptor& input) {
  if (input.encoding) return config.family->traits().format == dense_format;
  return input.is_staged || !reaches(reach, input.major);
}

/// What the configuration's tensor cores multiply.
[[nodiscard]] inline DType multiplied_type(const Config& config, const Problem& problem) {
  return problem.quantizes_input && config.family->traits().quantizes_input ? e4m3
                                                                            : problem.dtype();
}

/// The problem that the configuration's family sees.
[[nodiscard]] inline Problem repacked(const Config& config, Problem problem) {
  if (multiplied_type(config, problem) != problem.dtype()) {
    problem.a.dtype = problem.b.dtype = e4m3;
    problem.k = round_up(problem.k, quantized::token_run);  // The last run is shuffled too.
  }
  const auto repack = [&](Reach reach, Descriptor& input) {
    // A copy is never constant: the kernel just before writes it.
    if (is_copied(config, reach, input))
      input = {.dtype = input.dtype, .major = Major::k, .is_shared = input.is_shared};
  };
  repack(config.a_reach, problem.a);
  repack(config.b_reach, problem.b);
  return problem;
}

/// The copy of one input. What lies between the end of a row and the next is unspecified.
struct RepackedInput {
  std::int64_t matrices = 0;  ///< None if the input stays where it is.
  std::int64_t rows = 0;
  std::int64_t row_bytes = 0;
  std::int64_t offset = 0;       ///< In the workspace.
  std::optional<DType> dtype{};  ///< If that changes.

  static constexpr std::int64_t cache_line_bytes = 128;

  /// Rows start on cache lines, unless they are so short that this would add over a quarter.
  [[nodiscard]] constexpr std::int64_t pitch_bytes() const {
    const auto quarter = std::clamp<std::uint64_t>(row_bytes / 4, 16, cache_line_bytes);
    return round_up(row_bytes, static_cast<std::int64_t>(std::bit_floor(quarter)));
  }

  [[nodiscard]] constexpr std::int64_t end() const {
    return offset + round_up(matrices * rows * pitch_bytes(), cache_line_bytes);
  }

  /// What a kernel reads in place of `input`, whose rows run along K. It is never constant, as
  /// the kernel just before writes it.
  [[nodiscard]] constexpr Operand standing_for(const Operand& input, std::byte* workspace) const {
    if (matrices == 0) return input;
    const int size = size_of(dtype.value_or(input.dtype));
    const std::int64_t pitch = pitch_bytes() / size;
    return {.data = workspace + offset,
            .batch_stride = matrices == 1 ? 0 : rows * pitch,
            .row_stride = rows == 1 ? 0 : pitch,
            .col_stride = row_bytes == size ? 0 : 1,
            .dtype = dtype.value_or(input.dtype)};
  }
};

struct Repacking {
  /// The problem must not be empty.
  Repacking(const Config& config, const Problem& problem) {
    const bool is_in_fp8 = multiplied_type(config, problem) != problem.dtype();
    const auto copy_of = [&](Reach reach, const Descriptor& input, std::int64_t rows) {
      if (!is_copied(config, reach, input)) return RepackedInput{};
      const std::int64_t matrices = input.is_shared ? 1 : problem.batch;
      if (input.encoding && problem.k > 0) scales = rows;
      if (!is_in_fp8) return RepackedInput{matrices, rows, problem.k * size_of(input.dtype)};
      scales = matrices * quantized::TokenScales(rows, problem.k).size;
      return RepackedInput{matrices, rows, round_up(problem.k, quantized::token_run), 0, e4m3};
    };
    a = copy_of(config.a_reach, problem.a, problem.m);
    b = copy_of(config.b_reach, problem.b, problem.n);
    b.offset = a.end();
    scales_offset = b.end();
  }

  /// Where the family's own workspace starts. It is 0 if there is nothing to copy.
  [[nodiscard]] constexpr std::size_t bytes() const {
    return scales_offset + round_up(scales * int{sizeof(float)}, RepackedInput::cache_line_bytes);
  }

  /// Whether rows are so short, and so many, that their padding would dwarf them.
  [[nodiscard]] constexpr bool is_wasteful() const {
    const double own_bytes =
        real(a.matrices * a.rows + b.matrices * b.rows) * real(std::max(a.row_bytes, b.row_bytes));
    return real(b.end()) > 1.25 * own_bytes + 60e6;
  }

  [[nodiscard]] constexpr Operands redirect(Operands operands, std::byte* workspace) const {
    operands.a = a.standing_for(operands.a, workspace);
    operands.b = b.standing_for(operands.b.transposed(), workspace).transposed();
    return operands;
  }

  RepackedInput a, b;
  std::int64_t scales_offset = 0;
  std::int64_t scales = 0;  ///< So many, in f32.
};

}  // namespace tilewright
