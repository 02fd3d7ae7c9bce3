#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "formats/quantized/job.hpp"

namespace tilewright::quantized {

/// What is wrong with a weight, and where.
struct Fault {
  enum class Kind : std::uint8_t {
    not_finite,
    too_large,
    code,
    scale,         ///< `col` is the group, and `row` its first.
    zero_point,    ///< Likewise.
    global_scale,  ///< It has no column.
    // Of a stored weight, and by stored column.
    stored_code,
    stored_scale,
    padding,
    row_scales,  ///< It has no column.
    checksum,    ///< `row` is the page.
  };
  static constexpr int kinds = 16;

  /// A fault as a number. The one to report, the first in row-major order, has the largest.
  using Rank = std::uint64_t;
  static constexpr Rank none = 0;

  [[nodiscard]] constexpr Rank rank(const Job& job) const {
    return ~(static_cast<Rank>(row * width(job) + col) * kinds + static_cast<Rank>(kind));
  }

  [[nodiscard]] static constexpr Fault ranked(Rank rank, const Job& job) {
    const auto index = static_cast<std::int64_t>(~rank / kinds);
    return {static_cast<Kind>(~rank % kinds), index / width(job), index % width(job)};
  }

  [[nodiscard]] static constexpr std::int64_t width(const Job& job) {
    return std::max(job.padded_cols(), job.group_count) + 1;
  }

  Kind kind;
  std::int64_t row;  ///< It counts on through the experts' padded rows.
  std::int64_t col = 0;
};

[[nodiscard]] std::string describe(const Fault& fault, const Job& job);

}  // namespace tilewright::quantized
