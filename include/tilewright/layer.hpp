// Fused layers: several weights on one input, a gate between two, and an RMS norm in front.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tilewright/explain.hpp"
#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/quantized.hpp"
#include "tilewright/sparse.hpp"
#include "tilewright/view.hpp"

namespace tilewright {

/// x W^T + bias.
struct Projection {
  std::variant<Matrix, sparse::Weight, quantized::Weight> weight;  ///< N x K.
  std::optional<Vector> bias{};                                    ///< N values.
};

/// x / sqrt(mean(x^2) + eps) * (weight + offset) along each row, in f32, and rounded once.
struct RmsNorm {
  Vector weight;  ///< K values of f16, bf16 or f32.
  float eps = 1e-6F;
  float offset = 0;  ///< Gemma's is 1.
};

struct LayerOptions {
  /// Normalises x into the weights' type. x may then be f32, whatever they are.
  std::optional<RmsNorm> rms_norm{};
  /// Y = activation(first projection) * second. Each of the two is first rounded to Y's type.
  bool gated = false;
  Activation activation = Activation::none;
  Hints hints{};
  std::string_view kernel{};         ///< Forces one of the candidates that `explain` lists.
  std::span<std::byte> workspace{};  ///< If empty, scratch memory is allocated in stream order.
  Stream stream = nullptr;
  bool quantize_input = false;  ///< As in `Options`, after the norm.
};

/// Y's columns are those of each projection of X[M,K] in turn, after the activation; or, if it is
/// gated, Y[M,N] joins two projections of N columns each. No view may be a batch. Types, devices,
/// streams and graphs are as for `linear`.
TILEWRIGHT_API void fused_linear(const Matrix& x, std::span<const Projection> projections,
                                 const Matrix& y, const LayerOptions& options = {});

/// The norm alone. Y has X's sizes and any type but e4m3, and may be X. A row's bits depend on
/// neither M nor the row's position.
TILEWRIGHT_API void rms_norm(const Matrix& x, const RmsNorm& norm, const Matrix& y,
                             Stream stream = nullptr);

[[nodiscard]] TILEWRIGHT_API std::size_t workspace_bytes(const Matrix& x,
                                                         std::span<const Projection> projections,
                                                         const Matrix& y,
                                                         const LayerOptions& options = {});

/// Its candidates are the kernels that can run every product of the layer. Their times and
/// workspaces, like its own, are the whole layer's; the rest describes the first product.
struct LayerExplanation : Explanation {
  /// What runs, in order: "rms_norm", a kernel's name for each product, and "gate". A gate that is
  /// folded into a product is no step. Nor is such a norm, and the name then ends in "+norm".
  std::vector<std::string> steps;
};

/// A layer of aligned, row-major operands, each in an allocation of its own.
struct LayerQuery {
  std::int64_t m = 0;
  std::vector<std::int64_t> n{};  ///< Of each weight.
  std::int64_t k = 0;
  DType dtype = f16;
  Hints hints{};
  std::string_view device{};  ///< As in a `Query`.
  bool sparse = false;
  std::optional<DType> out_dtype{};
  bool bias = false;
  Activation activation = Activation::none;
  bool gated = false;
  bool rms_norm = false;
  bool weights_are_constant = false;
  std::optional<quantized::Scheme> quantized{};
  bool quantize_input = false;
};

/// Says what `fused_linear` would do with these arguments, without running it.
[[nodiscard]] TILEWRIGHT_API LayerExplanation explain(const Matrix& x,
                                                      std::span<const Projection> projections,
                                                      const Matrix& y,
                                                      const LayerOptions& options = {});

/// The same from sizes alone.
[[nodiscard]] TILEWRIGHT_API LayerExplanation explain_layer(const LayerQuery& query);

}  // namespace tilewright
