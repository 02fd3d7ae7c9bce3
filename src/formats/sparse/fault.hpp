#pragma once

#include <cstdint>
#include <string>

#include "formats/sparse/job.hpp"

namespace tilewright::sparse {

/// What is wrong with a weight, and in which group.
struct Fault {
  enum class Kind : std::uint8_t { too_dense, nibble, padding, checksum };

  /// A fault as a number. The one to report, the first in row-major order, has the largest.
  using Rank = std::uint64_t;
  static constexpr Rank none = 0;

  /// A column that starts a group is a multiple of four, which leaves room for the kind.
  [[nodiscard]] constexpr Rank rank(const Job& job) const {
    return ~static_cast<Rank>(row * job.sections.padded_cols + col + static_cast<int>(kind));
  }

  [[nodiscard]] static constexpr Fault ranked(Rank rank, const Job& job) {
    const auto index = static_cast<std::int64_t>(~rank);
    return {static_cast<Kind>(index % group_cols), index / job.sections.padded_cols,
            index % job.sections.padded_cols / group_cols * group_cols};
  }

  Kind kind;
  std::int64_t row, col;
};

[[nodiscard]] std::string describe(const Fault& fault, const Job& job);

}  // namespace tilewright::sparse
