// An input as the loaders see it: rows that run along K, whether it is A or B^T.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

// The tensor-core parts of a format exist only where NVIDIA's kernels are compiled.
#if defined(__CUDACC__) && !defined(__HIP__)
#define TILEWRIGHT_TENSOR_CORES
#endif

namespace tilewright {

/// Loaders move elements without knowing which 16-bit type they are.
using Bits = std::uint16_t;

/// The elements in 16 bytes.
inline constexpr int vector_size = 8;

/// What remains of a matrix from some element on, as it is stored: contiguous lines of `Bits`.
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
  constexpr Input(const Operand& operand, const Descriptor& descriptor, std::int64_t rows,
                  std::int64_t depth)
      : data(static_cast<const Bits*>(operand.data)),
        pitch(descriptor.encoding            ? descriptor.encoding->bytes() / int{sizeof(Bits)}
              : descriptor.major == Major::k ? operand.row_stride
                                             : operand.col_stride),
        batch_stride(operand.batch_stride),
        length(static_cast<int>(rows)),
        k(static_cast<int>(depth)) {}

  const Bits* data;
  std::int64_t pitch, batch_stride;  ///< In elements. A quantised weight's pitch is a brick.
  int length, k;
};

[[nodiscard]] constexpr Input a_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.a, problem.a, problem.m, problem.k};
}

[[nodiscard]] constexpr Input b_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.b.transposed(), problem.b, problem.n, problem.k};
}

}  // namespace tilewright
