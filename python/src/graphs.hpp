// What live CUDA graphs read or write, so that it is never freed under them.
#pragma once

#include "arguments.hpp"
#include "array.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::python {

/// Notes that the graph which `stream` is capturing reads `weight`. Returns whether there is one.
bool note_capture(const Array& weight, Stream stream);

/// The graph that `stream` is capturing, if there is one, keeps `owner` alive.
void hold_in_capture(Device device, Stream stream, PyObject* owner);

struct StreamArguments : Arguments {
  PyObject* device = required<"device">();
  PyObject* stream = required<"stream">();
};

/// A number that tells a stream's capture from all others, or `None` if it is not capturing.
[[nodiscard]] Object capture_id(const StreamArguments& arguments);

struct HoldArguments : Arguments {
  PyObject* address = required<"address">();
  PyObject* owner = optional<"owner">();
};

/// Each live graph that reads the weight at `address` keeps `owner` alive, unless that is `None`.
/// Returns whether there is such a graph.
[[nodiscard]] Object hold_in_graphs(const HoldArguments& arguments);

}  // namespace tilewright::python
