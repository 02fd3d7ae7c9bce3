// A call's arguments in one place, every operand as a matrix.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "core/format.hpp"
#include "core/terms.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright {

/// What error messages call the three main operands.
struct OperandNames {
  std::string_view a = "a";
  std::string_view b = "b";
  std::string_view d = "the output";
};

[[nodiscard]] constexpr Matrix as_row(const Vector& vector) {
  return strided(vector.data, vector.dtype, 1, vector.size, 0, vector.stride).on(vector.device);
}

/// A weight in any packed format.
struct PackedWeight {
  const Format* format;
  Matrix view;                         ///< N x K, with no strides. It points at what kernels read.
  std::span<const std::byte> storage;  ///< All of its memory.
  std::optional<Codebook> codebook{};  ///< If it is quantised.
  std::optional<Gather> gather{};      ///< If it is reordered too.
};

struct Call {
  Call(const Matrix& a_view, const Matrix& b_view, const Matrix& d_view, const Options& given,
       const OperandNames& operand_names = {})
      : a(a_view), b(b_view), d(d_view), options(given), names(operand_names) {
    for (const TermRule& rule : term_rules) {
      if (rule.matrix != nullptr) {
        terms[rule.term] = options.*rule.matrix;
      } else if (const std::optional<Vector>& vector = options.*rule.vector) {
        const Matrix row = as_row(*vector);
        terms[rule.term] = rule.shape == TermRule::Shape::per_row ? row.transposed() : row;
      }
    }
  }

  Call(const Matrix& x, const PackedWeight& weight, const Matrix& y, const Options& given)
      : Call(x, weight.view.transposed(), y, given, {.a = "x", .b = "weight"}) {
    b_format = weight.format;
    b_storage = weight.storage;
    b_codebook = weight.codebook;
    b_gather = weight.gather;
  }

  /// Calls `visit(rule, view)` for each term that the call has.
  void for_each_term(auto&& visit) const {
    for (const TermRule& rule : term_rules) {
      if (const std::optional<Matrix>& view = terms[rule.term]) visit(rule, *view);
    }
  }

  /// Calls `visit(name, view)` for each input.
  void for_each_input(auto&& visit) const {
    visit(names.a, a);
    visit(names.b, b);
    for_each_term([&](const TermRule& rule, const Matrix& view) { visit(rule.name, view); });
  }

  void for_each_operand(auto&& visit) const {
    for_each_input(visit);
    visit(names.d, d);
  }

  [[nodiscard]] bool b_is_packed() const { return b_format->is_packed(); }

  Matrix a, b, d;
  Terms<std::optional<Matrix>> terms;  ///< A vector is one row or one column.
  const Options& options;
  OperandNames names;
  const Format* b_format = dense_format;
  std::span<const std::byte> b_storage;  ///< If it is packed.
  std::optional<Codebook> b_codebook;
  std::optional<Gather> b_gather;
};

[[nodiscard]] constexpr bool is_empty(const Matrix& view) {
  return view.batch == 0 || view.rows == 0 || view.cols == 0;
}

}  // namespace tilewright
