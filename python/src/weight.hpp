// Packed 2:4 weights, and the functions of `tw.sparse` that make and read them.
//
// A weight is an array of bytes that the program can overwrite. It carries a note of the memory
// that was checked, and is checked again whenever the note no longer fits.
#pragma once

#include "arguments.hpp"
#include "framework.hpp"

namespace tilewright::python {

/// As an [N, K] operand with no strides.
[[nodiscard]] Operand view_packed(PyObject* weight, std::string_view name);

struct OneArray : Arguments {
  PyObject* array = required<"array">();
};

struct TwoArrays : Arguments {
  PyObject* source = required<"source">();
  PyObject* target = required<"target">();
};

[[nodiscard]] Object prune(const OneArray& arguments);
[[nodiscard]] Object packed_bytes(const OneArray& arguments);
[[nodiscard]] Object pack(const TwoArrays& arguments);
[[nodiscard]] Object unpack(const TwoArrays& arguments);

/// Refuses all but a vector of bytes.
[[nodiscard]] Object check_bytes(const OneArray& arguments);

/// Returns the name of the type, N and K.
[[nodiscard]] Object describe_weight(const OneArray& arguments);

/// Spares a copy of a checked weight its own check, which would wait for the GPU.
[[nodiscard]] Object vouch_for_copy(const TwoArrays& arguments);

}  // namespace tilewright::python
