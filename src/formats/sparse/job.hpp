// The kinds of pass over a weight, and what they work on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/sparse/stage.hpp"
#include "formats/sparse/stored.hpp"

namespace tilewright::sparse {

enum class Pass : std::uint8_t {
  prune,   ///< From `source` to `target`.
  check,   ///< That `source` is 2:4.
  pack,    ///< From `source` to `stored`.
  unpack,  ///< From `stored` to `target`.
  verify,  ///< All of `stored` after its header.
};

[[nodiscard]] constexpr bool reads_source(Pass pass) {
  return pass == Pass::prune || pass == Pass::check || pass == Pass::pack;
}
[[nodiscard]] constexpr bool writes_target(Pass pass) {
  return pass == Pass::prune || pass == Pass::unpack;
}
[[nodiscard]] constexpr bool sums_strips(Pass pass) {
  return pass == Pass::pack || pass == Pass::verify;
}

/// What the passes work on.
struct Job {
  explicit Job(const Matrix& weight)
      : dtype(weight.dtype),
        sections(dtype, weight.rows, weight.cols),
        source(weight),
        target(weight) {}

  [[nodiscard]] constexpr std::byte* strip(std::int64_t index) const {
    return stored + sections.strip_offset(index);
  }

  /// Whether a pass goes tile by tile through stages, rather than strip by strip.
  [[nodiscard]] constexpr bool is_staged(Pass pass) const {
    return (reads_source(pass) && !source.is_direct) || (writes_target(pass) && !target.is_direct);
  }
  [[nodiscard]] constexpr Tiles tiles() const { return {target, dtype}; }

  DType dtype;
  Sections sections;
  Dense source, target;
  std::byte* stored = nullptr;
  Header header{};  ///< For `pack` to write.
};

}  // namespace tilewright::sparse
