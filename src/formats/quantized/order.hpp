// Act-order: columns are stored group by group, so that a brick still has few scales.
//
//   groups    1  0  1  0      ->      stored   | 1  3  -1 ... -1 | 0  2 |
//                                              | a cell: group 0 | 1    |
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tilewright/quantized.hpp"

namespace tilewright::quantized {

/// The sections that a reordered weight adds. They are small, so the host works on them.
struct ColumnOrder {
  std::int64_t filler_cols = 0;
  std::vector<std::int32_t> columns;  ///< `Sections::order`.
  std::vector<std::int32_t> groups;   ///< `Layout::groups`.

  friend bool operator==(const ColumnOrder&, const ColumnOrder&) = default;
};

/// `groups` is `Codes::groups`. Throws if one is out of range.
[[nodiscard]] ColumnOrder sort_columns(const Shape& shape, std::span<const std::int32_t> groups,
                                       std::int64_t group_count);

/// The inverse. Throws unless `sort_columns` could have made the order.
[[nodiscard]] std::vector<std::int32_t> groups_in(const Shape& shape, const ColumnOrder& order,
                                                  std::int64_t group_count);

}  // namespace tilewright::quantized
