// ATen's products (`mm`, `addmm` and the rest), computed by Tilewright under ATen's own rules.
#pragma once

#include "arguments.hpp"

namespace tilewright::python {

/// The hints that PyTorch's switches add to `scope`, or `None`.
[[nodiscard]] Object switched_hints(PyObject* scope, bool is_f32);

/// One overload's call. `rule` is the `Rule` of `torch/_aten.py`.
struct AtenArguments : Arguments {
  PyObject* rule = required<"rule">();
  PyObject* hints = required<"hints">();
  Object positional = given.take_positional();
  Object keywords = given.take_keywords();
};

/// Returns the result, or a string that says why PyTorch must run a call which no hint would
/// change.
[[nodiscard]] Object run_aten(const AtenArguments& arguments);

struct StandInArguments : Arguments {
  PyObject* rule = required<"rule">();
  PyObject* find_hints = required<"find_hints">();
  PyObject* otherwise = required<"otherwise">();
  Object positional = given.take_positional();
  Object keywords = given.take_keywords();
};

/// The dispatcher's kernel, which takes the usual call in the least time. It passes any other to
/// `otherwise`, as it does if `find_hints()` gives `None`.
[[nodiscard]] Object stand_in(const StandInArguments& arguments);

}  // namespace tilewright::python
