// The inputs as the skinny kernels see them. In canonical form A is the skinny one: we call its
// rows tokens, and B the weight.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace tilewright::skinny {

/// Loaders move elements without knowing which 16-bit type they are.
using Bits = std::uint16_t;

/// What remains of a matrix from some element on, as it is stored: contiguous rows.
struct Window {
  const Bits* corner;
  std::int64_t pitch;
  int rows, width;

  [[nodiscard]] constexpr const Bits* at(int row, int offset) const {
    return corner + row * pitch + offset;
  }
};

/// A batch of `length` x `k` matrices, aligned to 16 bytes.
struct Input {
  /// For an operand whose rows are `rows` long in all, and whose columns run along K.
  constexpr Input(const Operand& operand, Major major, std::int64_t rows, std::int64_t depth)
      : data(static_cast<const Bits*>(operand.data)),
        pitch(major == Major::k ? operand.row_stride : operand.col_stride),
        batch_stride(operand.batch_stride),
        length(static_cast<int>(rows)),
        k(static_cast<int>(depth)) {}

  template <Major major>
  [[nodiscard]] constexpr Window window(int batch, int first, int first_k) const {
    const Bits* matrix = data + batch * batch_stride;
    if constexpr (major == Major::k) {
      return {matrix + first * pitch + first_k, pitch, length - first, k - first_k};
    } else {
      return {matrix + first_k * pitch + first, pitch, k - first_k, length - first};
    }
  }

  const Bits* data;
  std::int64_t pitch, batch_stride;
  int length, k;
};

[[nodiscard]] constexpr Input tokens_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.a, problem.a_major, problem.m, problem.k};
}

[[nodiscard]] constexpr Input weight_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.b.transposed(), problem.b_major, problem.n, problem.k};
}

}  // namespace tilewright::skinny
