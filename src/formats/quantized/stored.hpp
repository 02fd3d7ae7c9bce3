// A stored quantised weight, as a whole. docs/quantized-format.md specifies it.
//
//   | header | bricks | row scales | column order | group numbers | checksums |
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "formats/quantized/sections.hpp"

namespace tilewright::quantized {

/// A cell is the stored columns of a row for which a brick has one scale.
[[nodiscard]] constexpr int cell_cols(const Encoding& encoding) {
  return encoding.groups == 0 ? Encoding::cols : Encoding::cols / encoding.groups;
}

/// The sections that a product reads, and those after them.
struct Layout : Sections {
  /// Each has a checksum. The first starts after the header, and the last may be short.
  static constexpr int page_bytes = 16384;

  explicit constexpr Layout(const Shape& shape)
      : Sections(shape),
        orders(shape.scheme.is_reordered ? experts : 0),
        cells(ceil_div(stored_cols, cell_cols(encoding))),
        groups(Sections::end),
        checksums(round_up(groups + orders * cells * 4, line_bytes)),
        pages(ceil_div(checksums - bricks, page_bytes)) {}

  [[nodiscard]] constexpr std::int64_t bytes() const { return checksums + pages * 8; }

  /// The runs of zeros that bring sections to a cache line.
  [[nodiscard]] constexpr std::array<std::pair<std::int64_t, std::int64_t>, 3> gaps() const {
    return {{{bricks + experts * grid.bytes(), rows},
             {order + orders * stored_cols * 4, groups},
             {groups + orders * cells * 4, checksums}}};
  }

  std::int64_t orders;  ///< One for each expert, if it is reordered.
  std::int64_t cells;   ///< In a row.
  /// If it is reordered: for each cell, its group as an int32, or -1 if it is all filler.
  std::int64_t groups;
  std::int64_t checksums;
  std::int64_t pages;
};

struct Header {
  std::array<char, 8> magic{'T', 'W', 'Q', 'U', 'A', 'N', 'T', 'Z'};
  std::uint32_t version = 1;
  std::uint8_t format{}, dtype{}, scale_dtype{}, flags{};
  std::int64_t experts{}, rows{}, cols{}, filler_cols{};
  std::int64_t group_size{}, group_count{};
  std::uint64_t checksum{};  ///< Of the fields above.
  std::array<std::uint8_t, 56> zeros{};
};
static_assert(sizeof(Header) == Sections::bricks);

/// How many neighbours in a row share a scale, if the weight is not reordered.
[[nodiscard]] std::int64_t group_cols(const Shape& shape);

/// G. That of a reordered weight is `given`, if it can be.
[[nodiscard]] std::int64_t count_groups(const Shape& shape, std::int64_t given);

/// Such as "a 4x64 weight of int4".
[[nodiscard]] std::string describe(const Shape& shape);

[[nodiscard]] Header header_of(const Shape& shape, std::int64_t group_count);

/// `header` holds as much of `size` stored bytes as fits. Throws if it is not sound, or does not
/// agree with the size.
[[nodiscard]] Shape read_header(const Header& header, std::size_t size);

}  // namespace tilewright::quantized
