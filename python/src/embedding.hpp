// The functions behind `tw.EmbeddingTables` and `tw.embedding`.
#pragma once

#include "object.hpp"
#include "tables.hpp"

namespace tilewright::python {

struct SourceArguments {
  PyObject* table;
  PyObject* format;
};

struct QuantizedArguments {
  PyObject* data;
  PyObject* format;
  PyObject* dim;
};

struct QuantizeArguments {
  SourceArguments source;
  PyObject* data;
};

/// Returns the shape of the bytes that `quantize` writes.
[[nodiscard]] Object quantized_shape(const SourceArguments& arguments);

[[nodiscard]] Object check_quantized(const QuantizedArguments& arguments);
[[nodiscard]] Object quantize(const QuantizeArguments& arguments);

struct HandleArguments {
  PyObject* handle;
};

struct BagArguments {
  TableArguments tables;
  PyObject* indices;
  PyObject* offsets;  ///< `None` if each row of the indices is a bag.
  PyObject* weights;
};

struct LookupArguments {
  BagArguments bags;
  PyObject* kernel;
};

struct GradientArguments {
  BagArguments bags;
  PyObject* gradient;
};

// A batch is a sequence: indices, offsets, weights, argmax and the gradient of the output.

struct RowsArguments {
  PyObject* handle;
  PyObject* batch;
  PyObject* result;
};

struct NormArguments {
  PyObject* handle;
  PyObject* batches;
  PyObject* numbers;  ///< Of the tables that are wanted. The others' norms are 0.
};

struct UpdateArguments {
  /// Each has a handle, its tables, batches, and for each table to update a sequence: its number,
  /// step count, moments and first moments.
  PyObject* groups;
  PyObject* optimizer;
  PyObject* lr;  ///< A number, or an array of one float32.
  PyObject* eps;
  PyObject* beta1;
  PyObject* beta2;
  PyObject* seed;
  PyObject* gradient_factor;
  PyObject* found_inf;
};

/// Returns the handle that the others take.
[[nodiscard]] Object make_tables(const TableSettings& settings);

/// Returns the output's columns.
[[nodiscard]] Object bind_tables(const TableArguments& arguments);

[[nodiscard]] Object lookup(const LookupArguments& arguments);

/// Returns the output, and the bits of its int32 argmax in an array of float32.
[[nodiscard]] Object lookup_with_argmax(const LookupArguments& arguments);

/// Returns the fields in the order of the dataclass.
[[nodiscard]] Object explain_lookup(const BagArguments& arguments);

[[nodiscard]] Object weights_gradient(const GradientArguments& arguments);
[[nodiscard]] Object rows_gradient(const RowsArguments& arguments);
[[nodiscard]] Object squared_norms(const NormArguments& arguments);
[[nodiscard]] Object update(const UpdateArguments& arguments);
[[nodiscard]] Object check_bags(const HandleArguments& arguments);

}  // namespace tilewright::python
