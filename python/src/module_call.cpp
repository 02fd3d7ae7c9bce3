#include "module_call.hpp"

#include <array>

#include "aten.hpp"
#include "framework.hpp"
#include "product.hpp"

namespace tilewright::python {
namespace {

/// `None` where autocast is off.
Object autocast_type(Device device) {
  PyObject* kind = device == host ? interned<"cpu">() : interned<"cuda">();
  if (!is_true(call(imported<"torch", "is_autocast_enabled">(), kind))) return share(Py_None);
  return call(imported<"torch", "get_autocast_dtype">(), kind);
}

Object cast(PyObject* tensor, const Object& dtype) {
  if (dtype.get() == Py_None || attribute<"dtype">(tensor) == dtype) return share(tensor);
  return call(imported<"tilewright.torch._autocast", "cast">(), tensor, dtype.get());
}

Outline outline(PyObject* tensor) { return pytorch().outline(tensor).value_or(Outline{}); }

}  // namespace

Object call_module(const ModuleArguments& arguments) {
  if (!pytorch().are_ordinary(std::array{arguments.input, arguments.weight, arguments.bias})) {
    return share(Py_None);
  }
  const Object dtype = autocast_type(outline(arguments.input).device);
  const Object input = cast(arguments.input, dtype), weight = cast(arguments.weight, dtype);
  const bool keeps_bias = arguments.bias == Py_None || outline(arguments.bias).dtype == f32;
  const Object bias = keeps_bias ? share(arguments.bias) : cast(arguments.bias, dtype);

  const Object scope = own(PyDict_Copy(call(imported<"tilewright._hints", "active">()).get()));
  if (PyDict_Update(scope.get(), arguments.hints) != 0) throw PendingException();
  const Object hints = switched_hints(scope.get(), outline(input.get()).dtype == f32);
  PyObject* is_linear = arguments.is_transposed == Py_True ? Py_False : Py_True;
  ProductArguments product{{arguments.given}, Py_None, is_linear, input.get(), weight.get()};
  product.bias = bias.get();
  product.scope = scope.get();
  product.hints = hints.get();
  return multiply_directly(product).value_or(share(Py_None));
}

}  // namespace tilewright::python
