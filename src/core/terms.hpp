// The epilogue's operands. Validation, canonical form and the kernels' loads all follow this table,
// so a new one needs only a row here and its place in `Epilogue::combine`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "tilewright/matmul.hpp"

namespace tilewright {

enum class Term : std::uint8_t { c, bias, scale_a, scale_b };

struct TermRule {
  enum class Shape : std::uint8_t { matrix, per_row, per_column };
  using MatrixOption = std::optional<Matrix> Options::*;
  using VectorOption = std::optional<Vector> Options::*;

  constexpr TermRule(Term id, std::string_view text, MatrixOption option)
      : term(id), name(text), matrix(option) {}
  constexpr TermRule(Term id, std::string_view text, VectorOption option, Shape along,
                     bool scales = false)
      : term(id), name(text), vector(option), shape(along), is_scale(scales) {}

  Term term;
  std::string_view name;
  MatrixOption matrix = nullptr;
  VectorOption vector = nullptr;
  Shape shape = Shape::matrix;
  /// It is f32, may be one value for all of D, and is 1 if absent. Any other term has one of D's
  /// types, and is 0 if absent.
  bool is_scale = false;
};

/// In the order of `Term`.
inline constexpr auto term_rules = std::to_array<TermRule>({
    {Term::c, "c", &Options::c},
    {Term::bias, "bias", &Options::bias, TermRule::Shape::per_column},
    {Term::scale_a, "scale_a", &Options::scale_a, TermRule::Shape::per_row, true},
    {Term::scale_b, "scale_b", &Options::scale_b, TermRule::Shape::per_column, true},
});

[[nodiscard]] constexpr const TermRule& rule_of(Term term) {
  return term_rules.at(static_cast<std::size_t>(term));
}

// As variables, these are constants in device code too.
// NOLINTBEGIN(modernize-avoid-c-style-cast): the check takes a substituted enum for a cast.
template <Term term>
inline constexpr bool is_scale = rule_of(term).is_scale;
template <Term term>
inline constexpr bool is_matrix = rule_of(term).shape == TermRule::Shape::matrix;
// NOLINTEND(modernize-avoid-c-style-cast)

/// A `T` for each term.
template <class T>
struct Terms {
  constexpr T& operator[](Term term) { return items[static_cast<std::size_t>(term)]; }
  constexpr const T& operator[](Term term) const { return items[static_cast<std::size_t>(term)]; }

  T items[term_rules.size()]{};
};

}  // namespace tilewright
