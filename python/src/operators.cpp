#include "operators.hpp"

#include <exception>
#include <vector>

#include "framework.hpp"
#include "product.hpp"

namespace tilewright::python {
namespace {

/// Leaves out a hint that has its default, which takes time to read.
template <Name name>
void set_hint(const Object& hints, PyObject* value, PyObject* usual) {
  if (value == nullptr || value == usual) return;
  if (PyDict_SetItem(hints.get(), interned<name>(), value) != 0) throw PendingException();
}

/// Appends a value, or the items of a list or a tuple.
void flatten(PyObject* value, std::vector<PyObject*>& leaves) {
  if (value == Py_None || PyBool_Check(value)) return;
  if (PyTuple_Check(value)) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(value); ++i) flatten(PyTuple_GetItem(value, i), leaves);
  } else if (PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < PyList_Size(value); ++i) flatten(PyList_GetItem(value, i), leaves);
  } else {
    leaves.push_back(value);
  }
}

bool needs_dispatcher(const Given& given) {
  std::vector<PyObject*> leaves;
  leaves.reserve(16);
  for (PyObject* value : given.values()) flatten(value, leaves);
  return pytorch().is_watched(leaves) || pytorch().needs_operator(leaves);
}

/// Null is a pending exception.
Object call_with(PyObject* function, Given given) {
  const Object positional = given.take_positional();
  return Object(PyObject_Call(function, positional.get(), given.keywords().get()));
}

/// Null if it failed.
Object run_kernel(PyObject* kernel, Given given) {
  if (!PyBool_Check(kernel)) return call_with(kernel, given);
  try {
    const OperatorArguments arguments{{given}, /*is_linear=*/kernel};
    given.refuse_leftovers();
    return run_operator(arguments);
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

Object run_operator(const OperatorArguments& arguments) {
  const Object hints = own(PyDict_New());
  set_hint<"accumulate">(hints, arguments.accumulate, interned<"f32">());
  set_hint<"tf32">(hints, arguments.tf32, Py_False);
  set_hint<"batch_invariant">(hints, arguments.batch_invariant, Py_False);
  ProductArguments product{
      {arguments.given}, /*otherwise=*/Py_None, arguments.is_linear, arguments.a, arguments.b};
  product.bias = arguments.bias;
  product.c = arguments.c;
  product.scale_a = arguments.scale_a;
  product.scale_b = arguments.scale_b;
  product.out_dtype = arguments.out_dtype;
  product.activation = arguments.activation;
  product.alpha = arguments.alpha;
  product.beta = arguments.beta;
  product.constant = arguments.constant;
  product.kernel = arguments.candidate;
  product.hints = hints.get();
  product.quantize_input = arguments.quantize_input;
  return multiply(product);
}

Object call_operator(const BindingArguments& arguments) {
  if (!needs_dispatcher(arguments.rest)) {
    if (Object result = run_kernel(arguments.kernel, arguments.rest)) return result;
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0) return nullptr;
    // Nothing was written. The dispatcher may know these tensors, or else it names the fault.
    PyErr_Clear();
  }
  return call_with(arguments.dispatch, arguments.rest);
}

Object are_ordinary(const AnyArguments& arguments) {
  return to_python(pytorch().are_ordinary(arguments.all.values()));
}

}  // namespace tilewright::python
