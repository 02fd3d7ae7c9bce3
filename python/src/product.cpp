#include "product.hpp"

#include <array>
#include <optional>

#include "api/internal.hpp"
#include "calls.hpp"
#include "framework.hpp"
#include "geometry.hpp"
#include "graphs.hpp"
#include "values.hpp"
#include "weight.hpp"

namespace tilewright::python {
namespace {

Form form_of(const ProductArguments& arguments) {
  return arguments.is_linear == Py_True ? Form::linear : Form::matmul;
}

std::string_view first_name(Form form) { return form == Form::linear ? "x" : "a"; }

const Array* address_of(const std::optional<Operand>& operand) {
  return operand ? &*operand : nullptr;
}

class Product {
 public:
  Product(const ProductArguments& arguments, Form form)
      : inputs_(arguments.inputs),
        framework_(&framework_of(arguments.a, first_name(form))),
        a_(framework_->view(arguments.a, first_name(form), inputs_)),
        b_(view_b(arguments.b, form)),
        geometry_(a_, b_, form),
        options_{.alpha = arguments.alpha == nullptr ? 1 : to_float(arguments.alpha, "alpha"),
                 .beta = arguments.beta == nullptr ? 0 : to_float(arguments.beta, "beta"),
                 .activation = to_activation(arguments.activation),
                 .hints = to_hints(arguments.scope, arguments.hints, a_.dtype),
                 .kernel = to_name(arguments.kernel, "kernel")},
        marks_out_(arguments.out != Py_None && inputs_ != Access::aten) {
    options_.quantize_input = to_flag(arguments.quantize_input, "quantize_input");
    read_constant(arguments);
    read_addends(arguments);
    read_scales(arguments);
    read_output(arguments);
    geometry_.fold();
  }

  /// Whether it is what a layer computes: rows times a matrix, and perhaps a plain bias.
  [[nodiscard]] bool is_affine() const {
    const auto is_row_major = [](const Array& array) {
      return array.rank() >= 2 && array.from_end(0).stride == 1 && !array.is_empty();
    };
    const bool has_plain_bias =
        !bias_ || (bias_->rank() == 1 && bias_->from_end(0).size == d_.from_end(0).size);
    return is_row_major(a_) && (b_.is_packed ? !b_.is_empty() : is_row_major(b_)) &&
           b_.rank() == 2 && d_.dtype == a_.dtype && has_plain_bias && !c_ && !scale_a_ &&
           !scale_b_ && options_.alpha == 1 && options_.activation == Activation::none;
  }

  /// The tensor that `run` will fill and return.
  [[nodiscard]] PyObject* result() const { return d_.owner.get(); }

  Object run() {
    Calls calls{geometry_, a_,      b_, address_of(c_), address_of(scale_a_), address_of(scale_b_),
                d_,        options_};
    calls.options.stream = framework_->current_stream(a_.device);
    const bool is_captured = note_capture(b_, calls.options.stream);
    std::size_t bytes = 0;
    // Not only for the CPU's sake: a launch blocks when the GPU's queue is full.
    without_gil([&] { bytes = calls.attempt(); });
    if (bytes > 0) {
      // Dropping this after the launch is safe: the allocator reuses it only later in this stream.
      // A graph runs later still, so its workspace may have to be the library's, which it owns.
      Operand workspace;
      if (!is_captured || framework_->allocates_for_graphs()) {
        const auto elements =
            ceil_div(static_cast<std::int64_t>(bytes), std::int64_t{size_of(a_.dtype)});
        workspace = allocate("the workspace", {elements}, a_.dtype);
        calls.options.workspace = {workspace.data, bytes};
      }
      without_gil([&] { calls.run(); });
    }
    if (marks_out_) framework_->mark_written(d_.owner.get());
    return std::move(d_.owner);
  }

 private:
  /// For any array but the first, which sets the framework.
  [[nodiscard]] Operand view(PyObject* object, std::string_view name, Access access) const {
    framework_->check_owns(object, name, a_.name);
    return framework_->view(object, name, access);
  }

  [[nodiscard]] Operand view_b(PyObject* object, Form form) const {
    if (form == Form::matmul) return view(object, "b", inputs_);
    if (!is_packed(object)) return view(object, "weight", inputs_);
    framework_->check_owns(object, "weight", a_.name);
    return view_packed(object, "weight", a_.dtype);
  }

  [[nodiscard]] Operand allocate(std::string_view name, const Shape& shape, DType dtype) const {
    // PyTorch takes longer over a call that names a type.
    const auto other = dtype == a_.dtype ? std::nullopt : std::optional(dtype);
    return framework_->allocate(name, a_.owner.get(), shape, other);
  }

  void read_constant(const ProductArguments& arguments) {
    std::string_view promised = to_flag(arguments.constant_weight, "constant_weight") ? "b" : "";
    if (arguments.constant != Py_None) promised = to_constant(arguments.constant);
    // The promise does not cover a copy, which may still be being written.
    a_.is_constant = promised == "a" && a_.owner.get() == arguments.a;
    b_.is_constant = promised == "b" && b_.owner.get() == arguments.b;
  }

  void read_addends(const ProductArguments& arguments) {
    if (arguments.bias != Py_None) {
      bias_ = view(arguments.bias, "bias", inputs_);
      options_.bias = geometry_.bias_view(*bias_);
    }
    if (arguments.c != Py_None) {
      c_ = view(arguments.c, "c", inputs_);
      geometry_.attach_c(*c_);
    }
  }

  void read_scales(const ProductArguments& arguments) {
    if (arguments.scale_a != Py_None) {
      scale_a_ = view(arguments.scale_a, "scale_a", inputs_);
      geometry_.attach_scale_a(*scale_a_);
    }
    if (arguments.scale_b != Py_None) {
      scale_b_ = view(arguments.scale_b, "scale_b", inputs_);
      geometry_.attach_scale_b(*scale_b_);
    }
  }

  void read_output(const ProductArguments& arguments) {
    const bool is_typed = arguments.out_dtype != Py_None;
    const DType dtype =
        is_typed ? to_dtype(arguments.out_dtype, "out_dtype") : default_output_of(a_.dtype);
    if (!is_output_for(a_.dtype, dtype)) {
      if (a_.dtype == e4m3) reject("out_dtype is e4m3, but must be f16, bf16 or f32");
      reject("out_dtype is ", name_of(dtype), ", but must be f32 or the type of ", a_.name, ", ",
             name_of(a_.dtype));
    }
    if (arguments.out == Py_None) {
      d_ = allocate("the result", geometry_.result_shape(), dtype);
    } else {
      d_ = view(arguments.out, "out", marks_out_ ? Access::write : Access::aten);
      if (is_typed && d_.dtype != dtype) {
        reject("out is ", name_of(d_.dtype), " but out_dtype is ", name_of(dtype));
      }
    }
    geometry_.attach_d(d_);
  }

  Access inputs_;
  const Framework* framework_;
  Operand a_;
  Operand b_;
  Geometry geometry_;
  Options options_;
  std::optional<Operand> bias_;
  std::optional<Operand> c_;
  std::optional<Operand> scale_a_;
  std::optional<Operand> scale_b_;
  Operand d_;
  bool marks_out_;
};

}  // namespace

std::optional<Object> multiply_directly(const ProductArguments& arguments, Sources sources) {
  const Form form = form_of(arguments);
  const std::array arrays{sources.a,         sources.b,         arguments.bias, arguments.c,
                          arguments.scale_a, arguments.scale_b, arguments.out};
  const Need need = framework_of(arguments.a, first_name(form)).need_of(arrays);
  // Null passes an exception on without a throw. Activation checkpointing raises one routinely.
  try {
    if (need == Need::nothing) return Product(arguments, form).run();
    if (need == Need::gradient && arguments.out == Py_None) {
      if (Product product(arguments, form); product.is_affine()) {
        // The node comes first, so that checkpointing can stop before a product it does not need.
        const Object& record = imported<"tilewright.torch._affine", "record">();
        const Object rest =
            own(PyTuple_Pack(6, product.result(), arguments.a, arguments.b, arguments.is_linear,
                             arguments.scope, arguments.hints));
        const Object outputs(PyObject_CallFunctionObjArgs(record.get(), sources.a, sources.b,
                                                          arguments.bias, rest.get(), nullptr));
        return outputs ? product.run() : nullptr;
      }
    }
  } catch (const NoMemory&) {  // NOLINT(bugprone-empty-catch): fake tensors are the operator's.
  }
  return std::nullopt;
}

Object multiply(const ProductArguments& arguments) {
  if (arguments.otherwise == Py_None) return Product(arguments, form_of(arguments)).run();
  if (std::optional<Object> result = multiply_directly(arguments, {arguments.a, arguments.b})) {
    return std::move(*result);
  }
  return Object(PyObject_CallFunctionObjArgs(arguments.otherwise, arguments.is_linear, arguments.a,
                                             arguments.b, arguments.given.keywords().get(),
                                             nullptr));
}

}  // namespace tilewright::python
