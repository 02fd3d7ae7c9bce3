#include "operators.hpp"

#include <vector>

#include "framework.hpp"
#include "product.hpp"

namespace tilewright::python {
namespace {

template <Name name>
void set_if_given(const Object& dictionary, PyObject* value) {
  if (value != nullptr && PyDict_SetItem(dictionary.get(), interned<name>(), value) != 0) {
    throw PendingException();
  }
}

/// Appends a value, or the items of a list or a tuple.
void flatten(PyObject* value, std::vector<PyObject*>& leaves) {
  if (PyTuple_Check(value)) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(value); ++i) flatten(PyTuple_GetItem(value, i), leaves);
  } else if (PyList_Check(value)) {
    for (Py_ssize_t i = 0; i < PyList_Size(value); ++i) flatten(PyList_GetItem(value, i), leaves);
  } else if (value != Py_None) {
    leaves.push_back(value);
  }
}

bool needs_dispatcher(const BindingArguments& arguments) {
  std::vector<PyObject*> leaves;
  leaves.reserve(16);
  flatten(arguments.positional.get(), leaves);
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; PyDict_Next(arguments.keywords.get(), &at, nullptr, &value) != 0;) {
    flatten(value, leaves);
  }
  return pytorch().is_watched(leaves) || pytorch().needs_operator(leaves);
}

}  // namespace

Object run_operator(const OperatorArguments& arguments) {
  const Object scope = own(PyDict_New()), hints = own(PyDict_New());
  set_if_given<"accumulate">(hints, arguments.accumulate);
  set_if_given<"tf32">(hints, arguments.tf32);
  set_if_given<"batch_invariant">(hints, arguments.batch_invariant);
  return multiply({{arguments.given},
                   /*otherwise=*/Py_None,
                   arguments.is_linear,
                   arguments.a,
                   arguments.b,
                   arguments.bias,
                   arguments.c,
                   arguments.scale_a,
                   arguments.scale_b,
                   /*out=*/Py_None,
                   arguments.out_dtype,
                   arguments.activation,
                   arguments.alpha,
                   arguments.beta,
                   arguments.constant,
                   /*constant_weight=*/Py_False,
                   arguments.candidate,
                   scope.get(),
                   hints.get()});
}

Object call_operator(const BindingArguments& arguments) {
  const auto call_with_arguments = [&](PyObject* function) {
    return Object(PyObject_Call(function, arguments.positional.get(), arguments.keywords.get()));
  };
  if (!needs_dispatcher(arguments)) {
    Object result = call_with_arguments(arguments.kernel);
    if (result || PyErr_ExceptionMatches(PyExc_Exception) == 0) return result;
    // Nothing was written. The dispatcher may know these tensors, or else it names the fault.
    PyErr_Clear();
  }
  return call_with_arguments(arguments.dispatch);
}

Object are_ordinary(const AnyArguments& arguments) {
  std::vector<PyObject*> leaves;
  leaves.reserve(4);
  flatten(arguments.all.get(), leaves);
  return to_python(pytorch().are_ordinary(leaves));
}

}  // namespace tilewright::python
