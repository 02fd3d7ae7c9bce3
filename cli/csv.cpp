#include "csv.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <optional>
#include <regex>
#include <utility>

#include "api/internal.hpp"
#include "text.hpp"
#include "usage_error.hpp"

namespace tilewright::cli {
namespace {

using Fields = std::vector<std::string>;

// Takes one record off the front of `text`. Gives nothing if a quote is never closed.
std::optional<Fields> take_record(std::string_view& text, char delimiter) {
  Fields fields(1);
  bool quoted = false;
  while (!text.empty()) {
    const char c = text.front();
    text.remove_prefix(1);
    if (quoted && c == '"' && text.starts_with('"')) {
      text.remove_prefix(1);
      fields.back() += c;
    } else if (c == '"' && (quoted || trimmed(fields.back()).empty())) {
      quoted = !quoted;
    } else if (!quoted && c == '\n') {
      break;
    } else if (!quoted && c == delimiter) {
      fields.emplace_back();
    } else {
      fields.back() += c;
    }
  }
  if (quoted) return std::nullopt;
  for (std::string& field : fields) field = trimmed(field);
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

Fields lowercased(Fields fields) {
  for (std::string& field : fields) field = lowercase(field);
  return fields;
}

// Walks a text, and knows which line it is on.
struct Cursor {
  std::string_view rest;
  int line = 1;

  void skip_line() {
    rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1);
    ++line;
  }

  std::optional<Fields> read(char delimiter) {
    const std::string_view before = rest;
    auto fields = take_record(rest, delimiter);
    line +=
        static_cast<int>(std::ranges::count(before.substr(0, before.size() - rest.size()), '\n'));
    return fields;
  }
};

struct Header {
  int line = 0;
  char delimiter = ',';
  Fields names;
};

Header read_header(Cursor& cursor, const Fields& required) {
  for (; !cursor.rest.empty(); cursor.skip_line()) {
    for (const char delimiter : {',', ';', '\t', '|'}) {
      Cursor after = cursor;
      if (after.rest.starts_with("# ")) after.rest.remove_prefix(2);  // As NumPy writes a header.
      Fields names = lowercased(after.read(delimiter).value_or(Fields{}));
      const auto named = [&](const std::string& name) {
        return std::ranges::find(names, name) != names.end();
      };
      if (std::ranges::all_of(required, named)) {
        return {std::exchange(cursor, after).line, delimiter, std::move(names)};
      }
    }
  }
  throw UsageError(fmt::format("no line names the columns {}", fmt::join(required, ", ")));
}

// A '#' starts a comment, unless it may start a name in a full row, such as "#1,16,64,64".
bool at_comment(Cursor cursor, const Header& header, const Fields& required) {
  if (!cursor.rest.starts_with('#')) return false;
  if (std::ranges::count(required, header.names.front()) > 0) return true;
  return cursor.read(header.delimiter).value_or(Fields{}).size() <= required.size();
}

// A spreadsheet's sums would pass for one more row.
bool is_total(const Fields& fields) {
  const std::string label = replaced(lowercase(fields.front()), ":", "");
  return label == "total" || label == "totals" || label == "subtotal" || label == "grand total";
}

// Whether the text is digits in groups of three, such as "1,048,576".
bool is_grouped(std::string_view text, char mark) {
  const std::vector<std::string> groups = split(text, mark);
  const auto digits = [](const std::string& group) {
    return !group.empty() && group.size() <= 3 &&
           group.find_first_not_of("0123456789") == std::string::npos;
  };
  return groups.size() > 1 && !text.starts_with('0') && std::ranges::all_of(groups, digits) &&
         std::all_of(groups.begin() + 1, groups.end(),
                     [](const std::string& group) { return group.size() == 3; });
}

// "1.6E+01" as "16". Nothing if the text is no whole number in that notation.
std::optional<std::string> from_scientific(const std::string& name, const std::string& text) {
  static const std::regex notation(R"((\d)(?:[.,](\d+))?[eE]\+?(\d{1,3}))");
  std::smatch parts;
  if (text.size() > 40 || !std::regex_match(text, parts, notation)) return std::nullopt;
  std::string decimals = parts[2];
  const std::size_t exponent = std::stoul(parts[3]);
  // A spreadsheet saves 1024 as it shows it: 1.02E+03.
  if (!decimals.empty() && decimals.size() < exponent) {
    throw UsageError(
        fmt::format("{} is '{}', which may have been rounded. Write all its digits", name, text));
  }
  if (decimals.find_first_not_of('0', exponent) != std::string::npos) return std::nullopt;
  decimals.resize(exponent, '0');
  return parts.str(1) + decimals;
}

}  // namespace

std::string CsvRow::text(const std::string& column) const {
  const auto cell = cells.find(column);
  return cell == cells.end() ? "" : cell->second;
}

std::string CsvRow::integer(const std::string& name) const {
  std::string number = text(lowercase(name));
  if (const auto whole = from_scientific(name, number)) return *whole;
  if (delimiter == ',' && number.starts_with('0') && is_grouped("1," + number, ',')) {
    throw UsageError(fmt::format(
        "'{}' is ambiguous: it may end a number that a comma has split. Write digits only",
        number));
  }
  // Only where commas part the fields is a comma sure not to be a decimal mark.
  const std::string_view decimal_marks = delimiter == ',' ? "." : ".,";
  const std::size_t mark = number.find_last_of(decimal_marks);
  if (mark != std::string::npos) {
    if (is_grouped(number, number[mark])) {
      throw UsageError(
          fmt::format("'{}' is ambiguous: '{}' may mark thousands or decimals. "
                      "Write digits only",
                      number, number[mark]));
    }
    if (number.find_first_not_of('0', mark + 1) == std::string::npos) number.resize(mark);
  }
  for (const char separator : {',', ' ', '\'', '_'}) {
    if (is_grouped(number, separator)) std::erase(number, separator);
  }
  return number;
}

std::vector<CsvRow> read_csv(std::string_view text, const Fields& required,
                             const Fields& optional) {
  Cursor cursor{.rest = text};
  const Header header = read_header(cursor, required);
  for (const Fields& columns : {required, optional}) {
    for (const std::string& name : columns) {
      if (std::ranges::count(header.names, name) <= 1) continue;
      throw UsageError(fmt::format("line {}: two columns are named {}", header.line, name));
    }
  }

  std::vector<CsvRow> rows;
  while (!cursor.rest.empty()) {
    if (at_comment(cursor, header, required)) {
      cursor.skip_line();
      continue;
    }
    CsvRow row{.line = cursor.line, .delimiter = header.delimiter, .cells = {}};
    const auto fields = cursor.read(header.delimiter);
    if (!fields) throw UsageError(fmt::format("line {}: a quote is never closed", row.line));
    if (fields->empty() || lowercased(*fields) == header.names || is_total(*fields)) continue;
    if (fields->size() > header.names.size()) {
      throw UsageError(fmt::format("line {}: {} fields, but the header on line {} has {}", row.line,
                                   fields->size(), header.line, header.names.size()));
    }
    for (std::size_t i = 0; i < fields->size(); ++i) row.cells[header.names[i]] = (*fields)[i];
    rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace tilewright::cli
