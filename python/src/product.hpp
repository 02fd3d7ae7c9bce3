// One call of `tw.matmul` or `tw.linear`, from its Python arguments to its result.
#pragma once

#include <optional>

#include "arguments.hpp"
#include "framework.hpp"

namespace tilewright::python {

struct ProductArguments : Arguments {
  PyObject* otherwise = required<"otherwise">();
  PyObject* is_linear = required<"is_linear">();
  PyObject* a = required<"a">();
  PyObject* b = required<"b">();
  PyObject* bias = optional<"bias">();
  PyObject* c = optional<"c">();
  PyObject* scale_a = optional<"scale_a">();
  PyObject* scale_b = optional<"scale_b">();
  PyObject* out = optional<"out">();
  PyObject* out_dtype = optional<"out_dtype">();
  PyObject* activation = optional<"activation">();
  PyObject* alpha = optional<"alpha">(nullptr);
  PyObject* beta = optional<"beta">(nullptr);
  PyObject* constant = optional<"constant">();
  PyObject* constant_weight = optional<"constant_weight">(Py_False);
  PyObject* kernel = optional<"kernel">();
  PyObject* scope = optional<"scope">();
  PyObject* hints = optional<"hints">();
  PyObject* quantize_input = optional<"quantize_input">(Py_False);
  Access inputs = Access::operand;
};

/// A call that must go through PyTorch's dispatcher is handed on, as `otherwise(is_linear, a, b,
/// keywords)`. With `None` for that, it is an operator's own work: the dispatcher has seen to its
/// gradients, modes and tracers.
[[nodiscard]] Object multiply(const ProductArguments& arguments);

/// The tensors that take the gradients of `a` and `b`: those, or what autocast has copied to them.
struct Sources {
  PyObject* a;
  PyObject* b;
};

/// `multiply`, but it gives nothing where that would hand the call on. Null is a pending exception.
[[nodiscard]] std::optional<Object> multiply_directly(const ProductArguments& arguments,
                                                      Sources sources);

}  // namespace tilewright::python
