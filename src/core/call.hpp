// A call's arguments in one place, every operand as a matrix.
#pragma once

#include <optional>
#include <string_view>

#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright {

/// What error messages call the three main operands.
struct OperandNames {
  std::string_view a = "a";
  std::string_view b = "b";
  std::string_view d = "the output";
};

struct Call {
  Call(const Matrix& a_view, const Matrix& b_view, const Matrix& d_view, const Options& given,
       const OperandNames& operand_names = {})
      : a(a_view), b(b_view), d(d_view), options(given), names(operand_names) {
    if (const auto& vector = options.bias) {
      bias = strided(vector->data, vector->dtype, 1, vector->size, 0, vector->stride)
                 .on(vector->device);
    }
  }

  /// Calls `visit(name, view)` for each input.
  void for_each_input(auto&& visit) const {
    visit(names.a, a);
    visit(names.b, b);
    if (options.c) visit("c", *options.c);
    if (bias) visit("bias", *bias);
  }

  void for_each_operand(auto&& visit) const {
    for_each_input(visit);
    visit(names.d, d);
  }

  Matrix a, b, d;
  std::optional<Matrix> bias;  ///< One row.
  const Options& options;
  OperandNames names;
};

[[nodiscard]] constexpr bool is_empty(const Matrix& view) {
  return view.batch == 0 || view.rows == 0 || view.cols == 0;
}

}  // namespace tilewright
