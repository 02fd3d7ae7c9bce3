// The parts of a stored quantised weight. docs/quantized-format.md specifies them.
//
//   | header | bricks | row scales | column order | what only checks and unpacking need |
//
// Each holds every expert in turn, and starts on a cache line.
#pragma once

#include <cstdint>

#include "core/call.hpp"
#include "core/encoding.hpp"
#include "core/integer.hpp"
#include "formats/bricks/grid.hpp"
#include "tilewright/quantized.hpp"

namespace tilewright::quantized {

/// Offsets are in bytes from the header's start.
struct Sections {
  static constexpr int line_bytes = 128;

  explicit constexpr Sections(const Shape& shape)
      : encoding(shape.scheme),
        experts(shape.experts.value_or(1)),
        stored_cols(shape.cols + shape.filler_cols),
        grid(f16, encoding.bytes(), shape.rows, stored_cols),
        rows(round_up(bricks + experts * grid.bytes(), line_bytes)),
        order(round_up(rows + experts * grid.strips * strip_rows * int{sizeof(RowScales)},
                       line_bytes)),
        end(round_up(order + (shape.scheme.is_reordered ? experts * stored_cols * 4 : 0),
                     line_bytes)) {}

  Encoding encoding;
  std::int64_t experts;
  std::int64_t stored_cols;
  BrickGrid grid;  ///< Of one expert.

  static constexpr std::int64_t bricks = line_bytes;
  std::int64_t rows;
  /// If it is reordered: for each stored column, the weight's own as an int32, or -1 for filler.
  std::int64_t order;
  std::int64_t end;  ///< Of all that a product reads.
};

/// Throws if its scheme, its type or its sizes cannot be.
void validate_shape(const Shape& shape);

/// As a product of inputs of this type takes it. Throws if it cannot.
[[nodiscard]] PackedWeight packed_weight(const Weight& weight, DType dtype);

}  // namespace tilewright::quantized
