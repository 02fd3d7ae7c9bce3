// Packed weights of either kind, and the functions of `tw.sparse` that make them.
//
// A weight is an array of bytes that the program can overwrite. It carries a note of the memory
// that was checked, and is checked again whenever the note no longer fits.
#pragma once

#include <string_view>
#include <variant>

#include "arguments.hpp"
#include "framework.hpp"

namespace tilewright::python {

using Packed = std::variant<sparse::Weight, quantized::Weight>;

/// What a `tw.PackedWeight` holds. This waits for the stream if its bytes must be checked.
[[nodiscard]] Packed checked_weight(PyObject* object);

/// Notes that the library has just written this weight into the object's bytes.
void write_note(PyObject* object, const Packed& weight);

[[nodiscard]] Bytes bytes_of(PyObject* array);

/// As an [N, K] operand with no strides. A quantised weight takes the type of the `inputs`.
[[nodiscard]] Operand view_packed(PyObject* weight, std::string_view name, DType inputs);

/// An [N, K] array, or an [E, N, K] one if it `may_be_stack`, and the stream to use it on.
struct DenseWeight {
  DenseWeight(PyObject* object, Access access, bool may_be_stack = false);

  const Framework& framework;
  Operand operand;
  Matrix matrix;
  Stream stream = nullptr;
};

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

/// Returns the name of the type, and then the sizes.
[[nodiscard]] Object describe_weight(const OneArray& arguments);

/// Spares a copy of a checked weight its own check, which would wait for the GPU.
[[nodiscard]] Object vouch_for_copy(const TwoArrays& arguments);

}  // namespace tilewright::python
