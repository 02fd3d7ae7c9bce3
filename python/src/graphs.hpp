// Which weights live CUDA graphs read, so that a layer never frees one under them.
#pragma once

#include "array.hpp"
#include "object.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::python {

/// Notes that the graph which `stream` is capturing reads `weight`. Returns whether there is one.
bool note_capture(const Array& weight, Stream stream);

struct HoldArguments {
  PyObject* address;
  PyObject* owner;
};

/// Each live graph that reads the weight at `address` keeps `owner` alive, unless that is `None`.
/// Returns whether there is such a graph.
[[nodiscard]] Object hold_in_graphs(const HoldArguments& arguments);

}  // namespace tilewright::python
