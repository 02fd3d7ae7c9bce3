#include "formats/quantized/order.hpp"

#include <algorithm>
#include <numeric>

#include "core/message.hpp"
#include "formats/quantized/stored.hpp"

namespace tilewright::quantized {
namespace {

/// One expert's stored columns, with no filler after the last group.
std::vector<std::int32_t> stored_columns(std::span<const std::int32_t> groups, std::size_t cell) {
  std::vector<std::int32_t> sorted(groups.size()), stored;
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, {}, [&](std::int32_t column) { return groups[column]; });
  for (const std::int32_t column : sorted) {
    if (!stored.empty() && groups[column] != groups[stored.back()])
      stored.resize(round_up(stored.size(), cell), -1);
    stored.push_back(column);
  }
  return stored;
}

template <class... Parts>
[[noreturn]] void reject_order(const Parts&... parts) {
  reject("the packed weight is corrupt: its column order ", parts...);
}

}  // namespace

ColumnOrder sort_columns(const Shape& shape, std::span<const std::int32_t> groups,
                         std::int64_t group_count) {
  const auto cols = static_cast<std::size_t>(shape.cols);
  const auto cell = static_cast<std::size_t>(cell_cols(Encoding(shape.scheme)));
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i] >= 0 && groups[i] < group_count) continue;
    reject("the group of ", shape.experts ? concat("expert ", i / cols, ", ") : "", "column ",
           i % cols, " is ", groups[i], ", but it must be from 0 to ", group_count - 1);
  }

  std::vector<std::vector<std::int32_t>> experts;
  std::size_t stored_cols = cols;
  for (std::size_t start = 0; start < groups.size(); start += cols) {
    experts.push_back(stored_columns(groups.subspan(start, cols), cell));
    stored_cols = std::max(stored_cols, experts.back().size());
  }

  ColumnOrder order{.filler_cols = static_cast<std::int64_t>(stored_cols - cols)};
  for (std::size_t expert = 0; expert < experts.size(); ++expert) {
    std::vector<std::int32_t>& columns = experts[expert];
    columns.resize(stored_cols, -1);
    order.columns.insert(order.columns.end(), columns.begin(), columns.end());
    for (std::size_t col = 0; col < stored_cols; col += cell) {
      order.groups.push_back(columns[col] < 0 ? -1 : groups[expert * cols + columns[col]]);
    }
  }
  return order;
}

std::vector<std::int32_t> groups_in(const Shape& shape, const ColumnOrder& order,
                                    std::int64_t group_count) {
  const Layout layout(shape);
  std::vector<std::int32_t> groups(layout.experts * shape.cols, -1);
  for (std::int64_t i = 0; i < std::ssize(order.columns); ++i) {
    const std::int64_t expert = i / layout.stored_cols, col = i % layout.stored_cols;
    const std::int32_t column = order.columns[i];
    if (column == -1) continue;
    const std::int32_t group =
        order.groups[expert * layout.cells + col / cell_cols(layout.encoding)];
    if (column < 0 || column >= shape.cols)
      reject_order("names column ", column, " of ", shape.cols);
    if (group < 0 || group >= group_count) reject_order("names group ", group, " of ", group_count);
    groups[expert * shape.cols + column] = group;
  }
  if (const auto missing = std::ranges::find(groups, -1); missing != groups.end())
    reject_order("lacks column ", (missing - groups.begin()) % shape.cols);
  if (sort_columns(shape, groups, group_count) != order)
    reject_order("is not sorted and filled group by group");
  return groups;
}

}  // namespace tilewright::quantized
