#include "common/output.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <utility>

namespace tilewright::cli {

void print_json(const Json& json) {
  // A path need not be UTF-8.
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

Table::Table(std::vector<std::string> headings) : headings_(std::move(headings)) {}

void Table::add(std::vector<std::string> row) {
  row.resize(headings_.size());
  rows_.push_back(std::move(row));
}

void Table::print() const {
  std::vector<std::string> lines(rows_.size() + 1);
  for (std::size_t column = 0; column < headings_.size(); ++column) {
    std::size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, row[column].size());
    if (width == 0) continue;

    const bool right = headings_[column].starts_with('>');
    const std::string heading = headings_[column].substr(right ? 1 : 0);
    width = std::max(width, heading.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      const std::string& cell = i == 0 ? heading : rows_[i - 1][column];
      const std::string padding(width - cell.size(), ' ');
      lines[i].append(right ? padding : cell).append(right ? cell : padding).append("  ");
    }
  }
  for (const std::string& line : lines) {
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace tilewright::cli
