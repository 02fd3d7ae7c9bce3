// Reads CSV as people and spreadsheets save it.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::cli {

struct CsvRow {
  std::size_t line = 0;
  char delimiter = ',';
  std::map<std::string, std::string> cells;  ///< By lowercase column name.

  /// Empty if the row has no such cell.
  [[nodiscard]] std::string text(const std::string& column) const;

  /// The cell without a spreadsheet's dress: "4,096", "4096.0" and "4.096E+03" give "4096". Other
  /// text is left for the caller to refuse. Throws a UsageError if the number has two readings.
  [[nodiscard]] std::string integer(const std::string& name) const;
};

/// The rows below the first line that names every `required` column. That line also settles the
/// delimiter. The text is as `read_text` gives it. Throws a UsageError with the line's number.
[[nodiscard]] std::vector<CsvRow> read_csv(std::string_view text,
                                           const std::vector<std::string>& required,
                                           const std::vector<std::string>& optional = {});

}  // namespace tilewright::cli
