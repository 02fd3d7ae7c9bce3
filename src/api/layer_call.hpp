// A fused layer's arguments in one place, and the rules that they must follow.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/call.hpp"
#include "tilewright/layer.hpp"

namespace tilewright {

/// A projection whose weight is in any format. A dense one has no `storage`.
struct Part : PackedWeight {
  std::optional<Vector> bias;
};

/// So many of a matrix's columns, from `first` on.
[[nodiscard]] Matrix columns(Matrix view, std::int64_t first, std::int64_t count);

/// Calls `use(call)` for the product x part^T, with the activation and the hints of `options`.
auto with_call(const Matrix& x, const Part& part, const Matrix& y, const LayerOptions& options,
               auto use) {
  const Options own{.bias = part.bias,
                    .activation = options.activation,
                    .hints = options.hints,
                    .workspace = options.workspace,
                    .quantize_input = options.quantize_input};
  return use(Call(x, part, y, own));
}

struct LayerCall {
  /// Checks sizes, types and options: all that does not depend on addresses.
  LayerCall(const Matrix& x_view, std::span<const Projection> projections, const Matrix& y_view,
            const LayerOptions& given);

  /// Pointers, and overlap with the output and the workspace.
  void validate_memory() const;

  /// Calls `visit(name, view)` for each operand.
  void for_each_operand(auto&& visit) const {
    visit("x", x);
    if (options.rms_norm) visit(norm_weight_name, as_row(options.rms_norm->weight));
    for (const Part& part : parts) {
      visit("a weight", part.view);
      if (part.bias) visit("a bias", as_row(*part.bias));
    }
    visit("the output", y);
  }

  /// What the products multiply.
  [[nodiscard]] DType dtype() const { return parts.front().view.dtype; }

  static constexpr std::string_view norm_weight_name = "the norm's weight";

  Matrix x, y;
  std::vector<Part> parts;
  const LayerOptions& options;
};

/// The arguments of `rms_norm`, all of which this checks.
struct NormCall {
  NormCall(const Matrix& x_view, const RmsNorm& given, const Matrix& y_view);

  void for_each_operand(auto&& visit) const {
    visit("x", x);
    visit(LayerCall::norm_weight_name, as_row(norm.weight));
    visit("the output", y);
  }

  Matrix x, y;
  RmsNorm norm;
};

}  // namespace tilewright
