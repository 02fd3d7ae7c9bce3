// A profile as text. docs/profiles.md describes the format.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "select/profile.hpp"
#include "tilewright/explain.hpp"

namespace tilewright {

struct ProfileFile {
  Profile profile;
  std::map<std::string, int, std::less<>> lines;  ///< On which each name is given.
  std::vector<std::string> idle_pins{};           ///< A message for each pin that can never apply.

  /// Throws, naming the line that differs, unless the profile describes this card.
  void require_card(const GpuProperties& gpu) const;
};

/// A name alone would not tell a whole GPU from a share of it.
[[nodiscard]] bool is_same_card(const GpuProperties& a, const GpuProperties& b);

/// Throws if the text is damaged, naming `file` and the line.
[[nodiscard]] ProfileFile parse_profile(std::string_view text, std::string_view file);

/// A pin as the file has it, which outlasts changes to canonical form and to the catalog.
struct Winner {
  Query query;
  std::string kernel;
};

/// A line of a profile that a new fit does not replace: a pin or a comment.
struct Addition {
  std::string line;
  std::optional<Problem> problem{};  ///< Of a pin.
  bool is_measured = false;          ///< The pin is as `spell_profile` wrote it.
};

/// Of a text that `parse_profile` takes.
[[nodiscard]] std::vector<Addition> additions_in(std::string_view text);

/// The first lines of a profile.
[[nodiscard]] std::string spell_gpu(const GpuProperties& gpu);

/// The reverse of `spell_gpu`. Throws as `parse_profile` does.
[[nodiscard]] GpuProperties parse_gpu(std::string_view text, std::string_view file);

/// With no constants, a profile keeps the defaults and counts as not fitted.
[[nodiscard]] std::string spell_profile(const GpuProperties& gpu,
                                        std::optional<Constants> constants,
                                        std::span<const Winner> winners,
                                        std::span<const Addition> additions = {});

}  // namespace tilewright
