#include "api/layer_call.hpp"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "core/validate.hpp"
#include "formats/quantized/sections.hpp"
#include "formats/sparse/stored.hpp"

namespace tilewright {
namespace {

/// What a layer's quantised weights are decoded to: the type that its other weights have, if any.
DType decoded_type(const Matrix& x, std::span<const Projection> projections, bool has_norm) {
  if (!has_norm || x.dtype != f32) return x.dtype;
  for (const Projection& projection : projections) {
    if (const auto* dense = std::get_if<Matrix>(&projection.weight)) return dense->dtype;
    if (const auto* packed = std::get_if<sparse::Weight>(&projection.weight)) return packed->dtype;
  }
  return std::get<quantized::Weight>(projections.front().weight).shape.dtype;
}

Part part_of(const Projection& projection, DType decoded) {
  if (const auto* packed = std::get_if<quantized::Weight>(&projection.weight)) {
    return {quantized::packed_weight(*packed, decoded), projection.bias};
  }
  if (const auto* packed = std::get_if<sparse::Weight>(&projection.weight)) {
    return {sparse::packed_weight(*packed), projection.bias};
  }
  return {{dense_format, std::get<Matrix>(projection.weight), {}}, projection.bias};
}

/// Runs `check(i)` for each of `count` projections. A refusal says which one it is about.
void check_each(std::size_t count, bool is_gated, const auto& check) {
  for (std::size_t i = 0; i < count; ++i) {
    try {
      check(i);
    } catch (const Error& error) {
      if (count == 1) throw;
      if (is_gated) reject(i == 0 ? "gate: " : "up: ", error.what());
      reject("projection ", i, ": ", error.what());
    }
  }
}

void check_norm(const Matrix& x, const RmsNorm& norm) {
  const Matrix weight = as_row(norm.weight);
  validate_matrix(LayerCall::norm_weight_name, weight);
  if (weight.cols != x.cols) {
    reject(LayerCall::norm_weight_name, " has ", weight.cols, " values, but x has K = ", x.cols);
  }
  if (x.dtype == e4m3 || weight.dtype == e4m3) {
    reject(x.dtype == e4m3 ? "x" : LayerCall::norm_weight_name,
           " is e4m3, but a norm takes f16, bf16 or f32");
  }
  if (!std::isfinite(norm.eps) || norm.eps < 0) {
    reject("the norm's eps is ", norm.eps, ", but it must be finite and not negative");
  }
  if (!std::isfinite(norm.offset)) {
    reject("the norm's offset is ", norm.offset, ", but it must be finite");
  }
}

}  // namespace

Matrix columns(Matrix view, std::int64_t first, std::int64_t count) {
  if (view.data != nullptr && count > 0 && view.rows > 0) {
    view.data =
        static_cast<const std::byte*>(view.data) + first * view.col_stride * size_of(view.dtype);
  }
  view.cols = count;
  return view;
}

LayerCall::LayerCall(const Matrix& x_view, std::span<const Projection> projections,
                     const Matrix& y_view, const LayerOptions& given)
    : x(x_view), y(y_view), options(given) {
  if (projections.empty()) reject("a layer needs at least one weight");
  if (options.gated && projections.size() != 2) {
    reject("a gated layer needs two weights, gate and up, but it has ", projections.size());
  }
  validate_matrix("x", x);
  validate_matrix("the output", y);
  if (options.rms_norm) check_norm(x, *options.rms_norm);

  parts.reserve(projections.size());
  const DType decoded = decoded_type(x, projections, options.rms_norm.has_value());
  std::int64_t cols = 0;
  check_each(projections.size(), options.gated, [&](std::size_t i) {
    const Matrix& weight = parts.emplace_back(part_of(projections[i], decoded)).view;
    validate_matrix("weight", weight);
    Matrix input = x;
    if (options.rms_norm && x.dtype == f32 && dtype() != e4m3) input.dtype = dtype();
    const Matrix output = strided(nullptr, y.dtype, x.rows, weight.rows, 0, 0);
    with_call(input, parts[i], output, options, validate_shapes);
    cols = options.gated ? weight.rows : cols + weight.rows;
  });
  if (options.gated && parts[0].view.rows != cols) {
    reject("sizes do not match: gate has N = ", parts[0].view.rows, ", but up has N = ", cols);
  }
  if (y.rows != x.rows || y.cols != cols) {
    reject("sizes do not match: the output is ", y.rows, "x", y.cols, ", but the layer's is ",
           x.rows, "x", cols);
  }
}

void LayerCall::validate_memory() const {
  // Against all of the output: one product must not write what another has yet to read.
  check_each(parts.size(), options.gated, [&](std::size_t i) {
    with_call(x, parts[i], y, options, tilewright::validate_memory);
  });
  if (!options.rms_norm) return;
  const Matrix weight = as_row(options.rms_norm->weight);
  validate_pointer(norm_weight_name, weight);
  validate_apart("the output", y, norm_weight_name, weight);
  if (options.workspace.empty()) return;
  validate_apart("the workspace", validate_workspace(options.workspace), norm_weight_name, weight);
}

NormCall::NormCall(const Matrix& x_view, const RmsNorm& given, const Matrix& y_view)
    : x(x_view), y(y_view), norm(given) {
  validate_matrix("x", x);
  validate_matrix("the output", y);
  check_norm(x, norm);
  if (y.dtype == e4m3) reject("the output is e4m3, but a norm gives f16, bf16 or f32");
  if (y.rows != x.rows || y.cols != x.cols) {
    reject("sizes do not match: the output is ", y.rows, "x", y.cols, ", but x is ", x.rows, "x",
           x.cols);
  }
  for_each_operand(validate_pointer);
  validate_writable("the output", y);
  validate_apart("the output", y, LayerCall::norm_weight_name, as_row(norm.weight));
  if (!is_in_place(x, y)) validate_apart("the output", y, "x", x);
}

}  // namespace tilewright
