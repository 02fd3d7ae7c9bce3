// A 16-bit input, as the loaders that work in vectors see it.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace tilewright {

/// Loaders move elements without knowing which 16-bit type they are.
using Bits = std::uint16_t;

/// The elements in 16 bytes.
inline constexpr int vector_size = 8;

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

}  // namespace tilewright
