#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tilewright::cli {

/// How the timed calls follow each other.
enum class Mode : std::uint8_t { chained, apart, plain };

struct ModeInfo {
  Mode mode;
  std::string_view name;
  std::string_view meaning;
};

inline constexpr std::array<ModeInfo, 3> all_modes{{
    {Mode::chained, "chained", "calls follow each other, with the larger operand marked constant"},
    {Mode::apart, "apart",
     "no hint; a small kernel runs between calls, and its time is subtracted"},
    {Mode::plain, "plain", "calls follow each other, with no hint"},
}};

[[nodiscard]] constexpr const ModeInfo& info(Mode mode) {
  return all_modes.at(static_cast<std::size_t>(mode));
}

[[nodiscard]] constexpr std::optional<Mode> mode_named(std::string_view name) {
  for (const ModeInfo& each : all_modes) {
    if (each.name == name) return each.mode;
  }
  return std::nullopt;
}

}  // namespace tilewright::cli
