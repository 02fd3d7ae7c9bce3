// Small string helpers, and messages.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/commands.hpp"

namespace tilewright::cli {

[[nodiscard]] inline std::string trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(blanks) + 1));
}

[[nodiscard]] inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

[[nodiscard]] inline std::vector<std::string> words_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

[[nodiscard]] inline std::string replaced(std::string_view text, std::string_view from,
                                          std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

[[nodiscard]] inline bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }

/// A value for a message. Bytes beyond ASCII are escaped, or a no-break space would not show.
[[nodiscard]] inline std::string shown(std::string_view text) {
  std::string visible = "'";
  for (const char c : text.substr(0, 40)) {
    visible += is_ascii(c) ? std::string{c} : fmt::format("\\x{:02X}", c & 0xFF);
  }
  return visible + (std::ranges::all_of(text, is_ascii) ? "'" : "' (not ASCII: a no-break space?)");
}

template <class... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> message, Values&&... values) {
  throw UsageError(fmt::format(message, std::forward<Values>(values)...));
}

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> message, Values&&... values) {
  throw std::runtime_error(fmt::format(message, std::forward<Values>(values)...));
}

/// A line on standard error.
template <class... Values>
void note(fmt::format_string<Values...> message, Values&&... values) {
  fmt::print(stderr, "tilewright: {}\n", fmt::format(message, std::forward<Values>(values)...));
}

}  // namespace tilewright::cli
