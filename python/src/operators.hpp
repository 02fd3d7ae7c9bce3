// The kernels of `torch.ops.tilewright`, and the way to them from Python.
//
// PyTorch's stable C ABI is no help here. It cannot redispatch, so an operator with derivatives
// would still enter Python at its Autograd key, and that round trip is most of the cost.
#pragma once

#include "arguments.hpp"

namespace tilewright::python {

/// After `is_linear`, the schema of `matmul` and `linear`.
struct OperatorArguments : Arguments {
  PyObject* is_linear = required<"is_linear">();
  PyObject* a = required<"a">();
  PyObject* b = required<"b">();
  PyObject* bias = optional<"bias">();
  PyObject* c = optional<"c">();
  PyObject* scale_a = optional<"scale_a">();
  PyObject* scale_b = optional<"scale_b">();
  PyObject* out_dtype = optional<"out_dtype">();
  PyObject* activation = optional<"activation">();
  PyObject* alpha = optional<"alpha">(nullptr);
  PyObject* beta = optional<"beta">(nullptr);
  PyObject* constant = optional<"constant">();
  PyObject* candidate = optional<"candidate">();
  PyObject* accumulate = optional<"accumulate">(nullptr);
  PyObject* tf32 = optional<"tf32">(nullptr);
  PyObject* batch_invariant = optional<"batch_invariant">(nullptr);
  PyObject* quantize_input = optional<"quantize_input">(Py_False);
};

/// The kernel of both, below the dispatcher.
[[nodiscard]] Object run_operator(const OperatorArguments& arguments);

struct BindingArguments : Arguments {
  PyObject* dispatch = required<"dispatch">();
  PyObject* kernel = required<"kernel">();
  Given rest = given.take_rest();
};

/// Any operator's Python binding. It calls `kernel` at once if the dispatcher would do nothing but
/// that, as in compiled code, and otherwise calls `dispatch`. For `run_operator`, `kernel` is just
/// its `is_linear`, which spares the arguments a second trip through Python.
[[nodiscard]] Object call_operator(const BindingArguments& arguments);

struct AnyArguments : Arguments {
  Given all = given.take_rest();
};

/// `Framework::are_ordinary`, for PyTorch.
[[nodiscard]] Object are_ordinary(const AnyArguments& arguments);

}  // namespace tilewright::python
