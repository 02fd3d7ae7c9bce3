// Names as people and frameworks write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/dtype.hpp"

namespace tilewright {

/// For ASCII, whatever the locale is.
[[nodiscard]] inline std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

/// Takes "f16", "FP16", "float16" and "half", and the like for other types. "fp8" is e4m3.
[[nodiscard]] inline std::optional<DType> dtype_spelt(std::string_view name) {
  std::string brief = lowercase(name);
  for (const std::string_view word : {"float", "fp"}) {
    if (const auto at = brief.find(word); at != std::string::npos)
      brief.erase(at + 1, word.size() - 1);
  }
  if (brief == "half") return f16;
  if (brief == "f8" || brief == "f8_e4m3" || brief == "f8_e4m3fn") return e4m3;
  return dtype_named(brief);
}

}  // namespace tilewright
