// One call of `tw.matmul` or `tw.linear`, from its Python arguments to its result.
#pragma once

#include "geometry.hpp"
#include "object.hpp"

namespace tilewright::python {

/// In the order in which `_products.py` passes them.
struct ProductArguments {
  PyObject* a;
  PyObject* b;
  PyObject* bias;
  PyObject* activation;
  PyObject* alpha;
  PyObject* beta;
  PyObject* c;
  PyObject* scale_a;
  PyObject* scale_b;
  PyObject* out;
  PyObject* out_dtype;
  PyObject* constant;  ///< `matmul`'s "a" or "b", or `linear`'s flag.
  PyObject* kernel;
  PyObject* scope;
  PyObject* hints;
};

[[nodiscard]] Object multiply(const ProductArguments& arguments, Form form);

}  // namespace tilewright::python
