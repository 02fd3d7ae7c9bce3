// A stored weight: a header, the bricks, and a checksum for each strip. docs/sparse.md specifies
// it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "core/call.hpp"
#include "formats/header.hpp"
#include "formats/sparse/brick.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::sparse {

/// Where the parts of a stored weight lie, in bytes from its start.
struct Sections {
  constexpr Sections(DType dtype, std::int64_t rows, std::int64_t cols)
      : bricks(dtype, cols == 0 ? 0 : rows, rows == 0 ? 0 : cols),
        strip_bytes(bricks.strip_bytes()),
        padded_cols(bricks.depth * bricks.brick.cols()) {}

  [[nodiscard]] constexpr std::int64_t strip_offset(std::int64_t strip) const {
    return header_bytes + strip * strip_bytes;
  }
  [[nodiscard]] constexpr std::int64_t checksum_offset(std::int64_t strip) const {
    return strip_offset(bricks.strips) + strip * std::int64_t{sizeof(std::uint64_t)};
  }
  [[nodiscard]] constexpr std::int64_t bytes() const { return checksum_offset(bricks.strips); }

  Bricks bricks;  ///< An empty weight has no strips.

  // Worked out once, since they take a division.
  std::int64_t strip_bytes, padded_cols;
};

struct alignas(16) Header {
  std::array<char, 8> magic{'T', 'W', 'S', 'P', 'A', 'R', 'S', 'E'};
  std::uint32_t version = 1;
  std::uint32_t type{};
  std::int64_t rows{}, cols{};
  std::uint64_t checksum{};  ///< Of the fields above.
  std::array<std::uint8_t, 88> zeros{};
};
static_assert(sizeof(Header) == header_bytes);

/// The sizes and the type of a weight that is to be packed, or has been.
void validate_packable(const Matrix& weight);

/// As a product takes it. Throws if its sizes or its type cannot be.
[[nodiscard]] PackedWeight packed_weight(const Weight& weight);

/// Such as "a 4x64 weight of f16".
[[nodiscard]] std::string describe(const Matrix& weight);

[[nodiscard]] Header header_of(const Matrix& weight);

/// The type and sizes of a stored weight of `size` bytes, as a view of no memory. `header` holds as
/// much of its start as there is. Throws if that is not sound, or does not agree with the size.
[[nodiscard]] Matrix read_header(const Header& header, std::size_t size);

}  // namespace tilewright::sparse
