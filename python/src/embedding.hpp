// The functions behind `tw.EmbeddingTables` and `tw.embedding`.
#pragma once

#include "arguments.hpp"
#include "tables.hpp"

namespace tilewright::python {

struct SourceArguments : Arguments {
  PyObject* table = required<"table">();
  PyObject* format = required<"format">();
};

struct QuantizedArguments : Arguments {
  PyObject* data = required<"data">();
  PyObject* format = required<"format">();
  PyObject* dim = required<"dim">();
};

struct QuantizeArguments : SourceArguments {
  PyObject* data = required<"data">();
};

/// Returns the shape of the bytes that `quantize` writes.
[[nodiscard]] Object quantized_shape(const SourceArguments& arguments);

[[nodiscard]] Object check_quantized(const QuantizedArguments& arguments);
[[nodiscard]] Object quantize(const QuantizeArguments& arguments);

struct HandleArguments : Arguments {
  PyObject* handle = required<"handle">();  ///< The capsule of a `TableSet`.
};

struct TableArguments : HandleArguments {
  PyObject* tables = required<"tables">();
};

struct BagArguments : TableArguments {
  PyObject* indices = required<"indices">();
  PyObject* offsets = required<"offsets">();  ///< `None` if each row of the indices is a bag.
  PyObject* weights = optional<"weights">();
};

struct LookupArguments : BagArguments {
  PyObject* kernel = optional<"kernel">();
  PyObject* keeps_argmax = optional<"keeps_argmax">(Py_False);
};

struct GradientArguments : BagArguments {
  PyObject* gradient = required<"gradient">();
};

// A batch has the attributes `indices`, `offsets`, `weights`, `argmax` and `gradient`.

struct RowsArguments : HandleArguments {
  PyObject* batch = required<"batch">();
  PyObject* out = required<"out">();
};

struct NormArguments : HandleArguments {
  PyObject* batches = required<"batches">();
  PyObject* numbers = required<"numbers">();  ///< Of tables. The others' norms are 0.
};

/// Each group is a dictionary of `handle`, `tables`, `batches` and `trained`. Each of the last is
/// one of a table's `number`, its `step` and any `moments` and `first_moments`.
struct UpdateArguments : Arguments {
  PyObject* groups = required<"groups">();
  PyObject* optimizer = required<"optimizer">();
  PyObject* lr = required<"lr">();  ///< A number, or an array of one float32.
  PyObject* eps = required<"eps">();
  PyObject* beta1 = required<"beta1">();
  PyObject* beta2 = required<"beta2">();
  PyObject* seed = required<"seed">();
  PyObject* gradient_factor = required<"gradient_factor">();
  PyObject* found_inf = required<"found_inf">();
};

/// Returns the handle that the others take.
[[nodiscard]] Object make_tables(const TableSettings& settings);

/// Returns the output's columns.
[[nodiscard]] Object bind_tables(const TableArguments& arguments);

/// Returns the output; with `keeps_argmax`, also the bits of its int32 argmax in an array of
/// float32.
[[nodiscard]] Object lookup(const LookupArguments& arguments);

/// Returns the dataclass's fields.
[[nodiscard]] Object explain_lookup(const BagArguments& arguments);

[[nodiscard]] Object weights_gradient(const GradientArguments& arguments);
[[nodiscard]] Object rows_gradient(const RowsArguments& arguments);
[[nodiscard]] Object squared_norms(const NormArguments& arguments);
[[nodiscard]] Object update(const UpdateArguments& arguments);
[[nodiscard]] Object check_bags(const HandleArguments& arguments);

}  // namespace tilewright::python
