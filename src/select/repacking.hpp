// An input that a configuration cannot read as it lies is first copied into the workspace:
//
//   | A along K | B along K | the family's own workspace |
//
// This is the plan for that. gemm/repack does the copying.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "select/family.hpp"
#include "select/roofline.hpp"

namespace tilewright {

[[nodiscard]] constexpr bool reaches(Reach reach, Major major) {
  return major == Major::k || reach == Reach::any ||
         (major == Major::mn && reach == Reach::aligned);
}

/// The problem that the configuration's family sees.
[[nodiscard]] constexpr Problem repacked(const Config& config, Problem problem) {
  const auto repack = [](Reach reach, Descriptor& input) {
    if (reaches(reach, input.major)) return;
    input.major = Major::k;
    input.is_constant = false;  // The kernel just before writes the copy.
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
  std::int64_t offset = 0;  ///< In the workspace.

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
    const int size = size_of(input.dtype);
    const std::int64_t pitch = pitch_bytes() / size;
    return {.data = workspace + offset,
            .batch_stride = matrices == 1 ? 0 : rows * pitch,
            .row_stride = rows == 1 ? 0 : pitch,
            .col_stride = row_bytes == size ? 0 : 1,
            .dtype = input.dtype};
  }
};

struct Repacking {
  /// The problem must not be empty.
  constexpr Repacking(const Config& config, const Problem& problem) {
    const std::int64_t row_bytes = problem.k * size_of(problem.dtype());
    if (!reaches(config.a_reach, problem.a.major)) {
      a = {problem.a.is_shared ? 1 : problem.batch, problem.m, row_bytes};
    }
    if (!reaches(config.b_reach, problem.b.major)) {
      b = {problem.b.is_shared ? 1 : problem.batch, problem.n, row_bytes};
    }
    b.offset = a.end();
  }

  /// Where the family's own workspace starts. It is 0 if there is nothing to copy.
  [[nodiscard]] constexpr std::size_t bytes() const { return b.end(); }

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
};

}  // namespace tilewright
