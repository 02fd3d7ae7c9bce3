// A product in canonical form: the `Problem` that selection sees, and the `Operands` that only a
// kernel needs.
#pragma once

#include <cstdint>
#include <utility>

#include "core/format.hpp"
#include "core/terms.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright {

/// A side of at most this length can be skinny.
inline constexpr int max_skinny_m = 128;

struct Problem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Descriptor a{}, b{};  ///< At most one is packed.
  DType out_dtype = f32;
  DType accumulate = f32;
  bool tf32 = false;  ///< The inputs are f32, and may be rounded to tf32.
  bool batch_invariant = false;
  bool quantizes_input = false;  ///< The tokens are first rounded to fp8.
  bool d_runs_along_m = false;
  bool reads_c = false;
  bool has_smooth_activation = false;  ///< GELU or SiLU, which cost far more than ReLU.
  /// D is made of whole, aligned 16-byte vectors along its unit stride. So is C, if it is read: it
  /// has D's type, and broadcasts only over the batch. A lone line has a stride of 0 in both.
  bool has_aligned_output = false;

  [[nodiscard]] constexpr bool is_empty() const { return batch == 0 || m == 0 || n == 0; }

  /// What the tensor cores multiply.
  [[nodiscard]] constexpr DType dtype() const { return a.dtype; }

  /// Of the packed input, if there is one.
  [[nodiscard]] constexpr const Descriptor& weight() const { return a.is_packed() ? a : b; }
  [[nodiscard]] constexpr const Format& format() const { return *weight().format; }
  [[nodiscard]] constexpr bool is_packed() const { return a.is_packed() || b.is_packed(); }

  /// D^T = B^T A^T.
  [[nodiscard]] constexpr Problem transposed() const {
    Problem other = *this;
    std::swap(other.m, other.n);
    std::swap(other.a, other.b);
    other.d_runs_along_m = !d_runs_along_m;
    return other;
  }

  friend constexpr bool operator==(const Problem&, const Problem&) = default;
};

/// A view without its sizes, which the problem has. A broadcast axis has a stride of 0.
struct Operand {
  const void* data = nullptr;
  std::int64_t batch_stride = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  DType dtype = f32;
  bool is_constant = false;

  [[nodiscard]] constexpr std::int64_t index(std::int64_t batch, std::int64_t row,
                                             std::int64_t col) const {
    return batch * batch_stride + row * row_stride + col * col_stride;
  }

  [[nodiscard]] constexpr Operand transposed() const {
    return {data, batch_stride, col_stride, row_stride, dtype, is_constant};
  }
};

struct Operands {
  Operand a, b, d;
  /// Each broadcasts to D, and its data is null if it plays no part. `scale_a` varies only by row,
  /// and `scale_b` only by column.
  Terms<Operand> terms{};
  float alpha = 1;
  float beta = 0;
  Activation activation = Activation::none;
  bool is_transposed = false;  ///< D is the transpose of the caller's.

  // With a quantised weight.
  Codebook codebook{};
  Gather gather{};                      ///< K counts the stored columns.
  const float* token_scales = nullptr;  ///< Once they are in fp8: formats/quantized/tokens.hpp.

  [[nodiscard]] constexpr Operands transposed() const {
    Operands other = *this;
    std::swap(other.a, other.b);
    std::swap(other.terms[Term::scale_a], other.terms[Term::scale_b]);
    for (Operand* operand : {&other.a, &other.b, &other.d}) *operand = operand->transposed();
    for (Operand& term : other.terms.items) term = term.transposed();
    other.is_transposed = !is_transposed;
    return other;
  }
};

/// A tile's corner in D.
struct TilePlace {
  int batch, row, col;
};

struct Product {
  Problem problem;
  Operands operands;

  [[nodiscard]] constexpr Product transposed() const {
    return {problem.transposed(), operands.transposed()};
  }
};

}  // namespace tilewright
