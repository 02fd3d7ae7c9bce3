// Python's arrays as embedding tables, and the library's object over a list of them.
//
// A program can move, resize or replace its arrays at any time. Every call therefore brings them
// along, and the library's object is made anew whenever they are not what it was made from.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "arguments.hpp"
#include "framework.hpp"
#include "tilewright/embedding.hpp"

namespace tilewright::python {

struct Quantization {
  embedding::Format format{};
  std::int64_t dim = 0;
};

[[nodiscard]] embedding::Format to_format(PyObject* value);

[[nodiscard]] embedding::Table view_quantized(PyObject* data, std::string_view name,
                                              Quantization quantization);

struct TableSettings : Arguments {
  PyObject* quantizations =
      required<"quantizations">();  ///< For each, `None` or its format and dim.
  PyObject* feature_table = required<"feature_table">();
  PyObject* pooling = required<"pooling">();
  PyObject* strict = required<"strict">();
  PyObject* out_dtype = required<"out_dtype">();
  PyObject* padding = required<"padding">();  ///< For each, `None` or a row, maybe negative.
  PyObject* include_last_offset = required<"include_last_offset">();
  PyObject* padded = required<"padded">();
  PyObject* skip_bad_indices = required<"skip_bad_indices">();
};

/// The library's object, and what it was made from.
struct Binding {
  const Framework& framework;
  std::vector<embedding::Table> views;
  EmbeddingTables tables;

  [[nodiscard]] Stream current_stream() const {
    return framework.current_stream(views.front().device);
  }
};

class TableSet {
 public:
  static constexpr const char* capsule_name = "tilewright.tables";

  explicit TableSet(const TableSettings& settings);

  /// The result is shared, since another thread may bind other arrays during a call.
  [[nodiscard]] std::shared_ptr<const Binding> bind(PyObject* tables);

  /// The latest binding, for a call that needs the tables' shapes and not their memory.
  [[nodiscard]] std::shared_ptr<const Binding> bound() const;

  /// As the library's, but it also covers the calls on earlier arrays.
  void check();

  /// Throws, once, the fault that a call on earlier arrays left.
  void throw_earlier_fault();

  /// Bags with no arrays yet, which follow the set's conventions for offsets.
  [[nodiscard]] embedding::Bags blank_bags() const;

  [[nodiscard]] std::int64_t output_rows(const embedding::Bags& bags) const;
  [[nodiscard]] DType output_dtype(const Binding& binding) const;

 private:
  struct Slot {
    std::string name;
    std::optional<Quantization> quantization;
    std::optional<std::int64_t> padding_index;
  };

  /// Waits for the present binding's work, and keeps the first bad index or offset that it met.
  void collect_fault();

  std::vector<Slot> slots_;
  std::vector<int> feature_table_;
  embedding::Pooling pooling_;
  bool strict_;
  bool include_last_offset_;
  bool padded_;
  bool skip_bad_indices_;
  std::optional<DType> out_dtype_;
  std::shared_ptr<const Binding> binding_;
  std::string fault_;
};

}  // namespace tilewright::python
