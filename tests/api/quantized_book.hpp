// A quantised weight's parts on the host, and a packer written from docs/quantized-format.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tilewright/quantized.hpp"

namespace tilewright::test::packing {

using Bytes = std::vector<std::byte>;

/// The arrays of `quantized::Codes`. Rows count on through the experts.
struct Parts {
  /// All zeros. `given_groups` is G, if it is reordered.
  explicit Parts(const quantized::Shape& its_shape, std::int64_t given_groups = 0);

  [[nodiscard]] std::int64_t rows() const { return shape.experts.value_or(1) * shape.rows; }
  [[nodiscard]] std::int64_t group_of(std::int64_t row, std::int64_t col) const;
  [[nodiscard]] std::int64_t scale_index(std::int64_t row, std::int64_t group) const;

  [[nodiscard]] std::uint32_t scale_bits(std::int64_t index) const;
  void set_scale_bits(std::int64_t index, std::uint32_t bits);
  [[nodiscard]] float scale(std::int64_t row, std::int64_t group) const;

  /// An element, rounded once to f32.
  [[nodiscard]] float value(std::int64_t row, std::int64_t col) const;

  /// A view of these arrays, on the host.
  [[nodiscard]] quantized::Codes view() const;

  friend bool operator==(const Parts&, const Parts&) = default;

  quantized::Shape shape;
  DType scale_dtype;  ///< e4m3 stands for any byte.
  std::int64_t group_size, group_count;
  std::vector<std::uint8_t> codes, scales, zero_points;
  std::vector<float> global_scales;
  std::vector<std::int32_t> groups;
};

/// Every format, and every way in which the integer ones fill a brick.
[[nodiscard]] std::vector<quantized::Scheme> all_schemes();

[[nodiscard]] std::string label_of(const quantized::Scheme& scheme);

/// Any code, scales of either sign, and uneven groups if it is reordered. The stored samples of
/// tests/data were packed from these, so they must not change.
[[nodiscard]] Parts scrambled_parts(const quantized::Shape& shape);

[[nodiscard]] float value_of_bits(DType dtype, std::uint32_t bits);

/// A stored weight, and where its sections start.
struct Book {
  explicit Book(const Parts& parts);

  /// Gives edited bytes the checksums that match them, so that another check must find the fault.
  void reseal();

  Bytes bytes;
  std::int64_t filler_cols, brick_bytes, row_scales, order, groups, checksums;
};

}  // namespace tilewright::test::packing
