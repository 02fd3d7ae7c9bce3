#include "layer.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "api/internal.hpp"
#include "framework.hpp"
#include "graphs.hpp"
#include "values.hpp"
#include "weight.hpp"

namespace tilewright::python {
namespace {

/// All but the last dimension as the rows of one matrix, if one stride can walk them.
std::optional<Matrix> as_rows(const Array& array) {
  const Dimension cols = array.from_end(0);
  Dimension rows;
  for (std::size_t i = 1; i < array.rank(); ++i) {
    const Dimension outer = array.from_end(i);
    if (rows.size == 1) {
      rows = outer;
    } else if (outer.size == 1 || outer.stride == rows.size * rows.stride || array.is_empty()) {
      rows.size *= outer.size;
    } else {
      return {};
    }
  }
  return strided(array.data, array.dtype, rows.size, cols.size, rows.stride, cols.stride)
      .on(array.device);
}

class LayerCall {
 public:
  LayerCall(const LayerArguments& arguments, const std::vector<Object>& weights,
            const std::vector<Object>& biases)
      : framework_(&framework_of(arguments.x, "x")),
        x_(framework_->view(arguments.x, "x", Access::operand)),
        writes_out_(arguments.out != Py_None) {
    if (x_.rank() == 0) reject("x must have at least one dimension");
    if (!as_rows(x_)) x_ = view(framework_->contiguous(x_.owner.get()).get(), "x");
    if (!biases.empty() && biases.size() != weights.size()) {
      reject("there are ", weights.size(), " weights but ", biases.size(),
             " biases; give None for a weight that has none");
    }
    options_ = {.gated = to_flag(arguments.gated, "gated"),
                .activation = to_activation(arguments.activation),
                .kernel = to_name(arguments.kernel, "kernel"),
                .stream = framework_->current_stream(x_.device)};
    options_.quantize_input = to_flag(arguments.quantize_input, "quantize_input");
    held_.reserve(2 * weights.size() + 1);
    projections_.reserve(weights.size());
    const bool is_constant = to_flag(arguments.constant_weight, "constant_weight");
    for (std::size_t i = 0; i < weights.size(); ++i) {
      add_projection(weights[i].get(), biases.empty() ? Py_None : biases[i].get(), is_constant);
    }
    if (arguments.norm_weight != Py_None) {
      options_.rms_norm = {
          as_vector(held_.emplace_back(view(arguments.norm_weight, "the norm's weight"))),
          to_float(arguments.eps, "the norm's eps"),
          to_float(arguments.norm_offset, "the norm's offset")};
    }
    const DType dtype = weights.empty() ? x_.dtype : held_.front().dtype;
    options_.hints = to_hints(arguments.scope, arguments.hints, dtype);
    read_output(arguments, dtype);
  }

  Object run() {
    const Matrix x = as_rows(x_).value_or(Matrix{});
    const std::optional<Matrix> y = as_rows(y_);
    if (!y) reject("out has strides that cannot be seen as those of one matrix");
    if (projections_.empty() && options_.rms_norm) {
      without_gil([&] { rms_norm(x, *options_.rms_norm, *y, options_.stream); });
    } else {
      run_layer(x, *y);
    }
    if (writes_out_) framework_->mark_written(y_.owner.get());
    return std::move(y_.owner);
  }

 private:
  void run_layer(const Matrix& x, const Matrix& y) const {
    // A graph's workspace may have to be the library's, which the graph then owns.
    const bool may_allocate =
        x_.device != host && (!is_captured_ || framework_->allocates_for_graphs());
    std::optional<PlannedLayer> layer;
    std::size_t bytes = 0;
    without_gil([&] {
      PlannedLayer& planned = layer.emplace(x, projections_, y, options_);
      bytes = may_allocate ? planned.workspace_bytes() : 0;
      if (bytes == 0) planned.run({});
    });
    if (bytes == 0) return;
    // Dropping this after the launch is safe: the allocator reuses it only later in this stream.
    const auto elements = ceil_div(static_cast<std::int64_t>(bytes), size_of(x_.dtype));
    const Operand workspace = allocate("the workspace", {elements}, x_.dtype);
    without_gil([&] { layer.value().run({workspace.data, bytes}); });
  }

  [[nodiscard]] Operand view(PyObject* object, std::string_view name,
                             Access access = Access::operand) const {
    framework_->check_owns(object, name, "x");
    return framework_->view(object, name, access);
  }

  [[nodiscard]] Operand allocate(std::string_view name, const Shape& shape, DType dtype) const {
    const auto other = dtype == x_.dtype ? std::nullopt : std::optional(dtype);
    return framework_->allocate(name, x_.owner.get(), shape, other);
  }

  void add_projection(PyObject* object, PyObject* bias, bool is_constant) {
    framework_->check_owns(object, "weight", "x");
    Operand& weight =
        held_.emplace_back(is_packed(object) ? view_packed(object, "weight", x_.dtype)
                                             : framework_->view(object, "weight", Access::operand));
    Matrix matrix = as_matrix(weight);
    // The promise does not cover a copy, which may still be being written.
    matrix.is_constant = weight.is_constant = is_constant && weight.owner.get() == object;
    Projection& projection = projections_.emplace_back(Projection{matrix});
    if (weight.is_packed) {
      visit_packed(weight, [&](const auto& packed) { projection.weight = packed; });
    }
    if (is_captured_ || projections_.size() == 1)
      is_captured_ = note_capture(weight, options_.stream);
    if (bias != Py_None) projection.bias = as_vector(held_.emplace_back(view(bias, "bias")));
    cols_ = options_.gated ? matrix.rows : cols_ + matrix.rows;
  }

  void read_output(const LayerArguments& arguments, DType inputs) {
    const bool is_typed = arguments.out_dtype != Py_None;
    const DType dtype =
        is_typed ? to_dtype(arguments.out_dtype, "out_dtype") : default_output_of(inputs);
    if (dtype == e4m3) reject("out_dtype is e4m3, but must be f16, bf16 or f32");
    Shape shape = x_.shape();
    if (!projections_.empty()) shape.back() = cols_;
    if (!writes_out_) {
      y_ = allocate("the result", shape, dtype);
      return;
    }
    y_ = view(arguments.out, "out", Access::write);
    if (y_.shape() != shape) reject(describe(y_), ", but the result has shape ", describe(shape));
    if (is_typed && y_.dtype != dtype) {
      reject("out is ", name_of(y_.dtype), " but out_dtype is ", name_of(dtype));
    }
  }

  const Framework* framework_;
  Operand x_, y_;
  std::vector<Operand>
      held_;  ///< The other arrays, of which the first is a weight if there is one.
  std::vector<Projection> projections_;
  std::int64_t cols_ = 0;
  LayerOptions options_;
  bool writes_out_;
  bool is_captured_ = false;
};

}  // namespace

Object fused_linear(const LayerArguments& arguments) {
  const std::vector<Object> weights = items_of(arguments.weights);
  const std::vector<Object> biases = items_of(arguments.biases);
  if (arguments.is_operator == Py_True) return LayerCall(arguments, weights, biases).run();
  std::vector arrays{arguments.x, arguments.norm_weight, arguments.out};
  for (const auto* list : {&weights, &biases}) {
    std::ranges::transform(*list, std::back_inserter(arrays), &Object::get);
  }
  if (!framework_of(arguments.x, "x").needs_operator(arrays)) {
    try {
      return LayerCall(arguments, weights, biases).run();
    } catch (const NoMemory&) {  // NOLINT(bugprone-empty-catch): fake tensors are the operator's.
    }
  }
  return share(Py_None);
}

}  // namespace tilewright::python
