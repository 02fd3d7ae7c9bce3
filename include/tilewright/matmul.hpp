#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tilewright/export.hpp"
#include "tilewright/view.hpp"

struct CUstream_st;

namespace tilewright {

/// The same type as `cudaStream_t`.
using Stream = CUstream_st*;

enum class Activation : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

/// Numerical choices. A demand is obeyed or refused, never ignored.
struct Hints {
  DType accumulate = f32;        ///< The type of partial sums. Only f16 inputs may ask for f16.
  bool tf32 = false;             ///< Permits rounding f32 inputs to tf32.
  bool batch_invariant = false;  ///< A row's bits depend on neither M nor the row's position.
};

struct Options {
  float alpha = 1;
  float beta = 0;
  std::optional<Matrix> c{};        ///< Broadcasts to D, and may be D. Never read when beta is 0.
  std::optional<Vector> bias{};     ///< One value for each column of D.
  std::optional<Vector> scale_a{};  ///< In f32: one value, or one for each row of D.
  std::optional<Vector> scale_b{};  ///< In f32: one value, or one for each column of D.
  Activation activation = Activation::none;
  Hints hints{};
  std::string_view kernel{};         ///< Forces one of the candidates that `explain` lists.
  std::span<std::byte> workspace{};  ///< If empty, scratch memory is allocated in stream order.
  Stream stream = nullptr;
  bool quantize_input = false;  ///< Rounds X to fp8 too, for a quantised fp8 weight's tensor cores.
};

/// D[M,N] = activation(alpha * scale_a * scale_b * A[M,K] B[K,N] + beta * C + bias), computed in
/// f32 unless the hints say otherwise, and rounded once.
///
/// A and B share a type. D, C and the bias have that type or f32; with e4m3 inputs, any of f16,
/// bf16 and f32. An operand with a batch of one serves every matrix of D's batch, as the bias and
/// the scales do. On a GPU the call is asynchronous on `options.stream`, and can be captured in a
/// graph. On the host it returns when D is complete.
TILEWRIGHT_API void matmul(const Matrix& a, const Matrix& b, const Matrix& d,
                           const Options& options = {});

/// Y[M,N] = X[M,K] W[N,K]^T, and otherwise as `matmul`.
TILEWRIGHT_API void linear(const Matrix& x, const Matrix& weight, const Matrix& y,
                           const Options& options = {});

/// The scratch memory that `matmul` needs for these arguments; as cheap as the call's own checks.
[[nodiscard]] TILEWRIGHT_API std::size_t workspace_bytes(const Matrix& a, const Matrix& b,
                                                         const Matrix& d,
                                                         const Options& options = {});

}  // namespace tilewright
