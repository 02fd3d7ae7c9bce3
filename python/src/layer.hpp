// One call of a fused layer, from its Python arguments to its result.
#pragma once

#include "arguments.hpp"

namespace tilewright::python {

struct LayerArguments : Arguments {
  PyObject* is_operator = required<"is_operator">();
  PyObject* x = required<"x">();
  PyObject* weights = required<"weights">();
  PyObject* biases = required<"biases">();
  PyObject* norm_weight = required<"norm_weight">();
  PyObject* eps = required<"eps">();
  PyObject* norm_offset = required<"norm_offset">();
  PyObject* gated = required<"gated">();
  PyObject* activation = required<"activation">();
  PyObject* constant_weight = required<"constant_weight">();
  PyObject* out = required<"out">();
  PyObject* out_dtype = required<"out_dtype">();
  PyObject* kernel = required<"kernel">();
  PyObject* scope = required<"scope">();
  PyObject* hints = required<"hints">();
  PyObject* quantize_input = required<"quantize_input">();
};

/// Returns all of the layer's columns as one array, or with no weights the normalised x. Returns
/// `None` for a call that must go through PyTorch's dispatcher, unless it `is_operator` itself.
[[nodiscard]] Object fused_linear(const LayerArguments& arguments);

}  // namespace tilewright::python
