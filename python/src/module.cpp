// The functions of `tilewright._native`.
#include <array>
#include <new>
#include <optional>

#include "api/internal.hpp"
#include "arguments.hpp"
#include "aten.hpp"
#include "embedding.hpp"
#include "framework.hpp"
#include "graphs.hpp"
#include "layer.hpp"
#include "module_call.hpp"
#include "object.hpp"
#include "operators.hpp"
#include "product.hpp"
#include "quantized.hpp"
#include "tilewright/explain.hpp"
#include "tilewright/sparse.hpp"
#include "values.hpp"
#include "weight.hpp"

namespace tilewright::python {
namespace {

struct ExplainArguments : Arguments {
  PyObject* m = required<"m">();
  PyObject* n = required<"n">();
  PyObject* k = required<"k">();
  PyObject* dtype = required<"dtype">();
  PyObject* layout = required<"layout">();
  PyObject* batch = required<"batch">();
  PyObject* sparse = required<"sparse">();
  PyObject* out_dtype = required<"out_dtype">();
  PyObject* reads_c = required<"reads_c">();
  PyObject* bias = required<"bias">();
  PyObject* activation = required<"activation">();
  PyObject* constant = required<"constant">();
  PyObject* device = required<"device">();
  PyObject* scope = required<"scope">();
  PyObject* hints = required<"hints">();
  PyObject* gated = optional<"gated">(Py_False);
  PyObject* rms_norm = optional<"rms_norm">(Py_False);
  PyObject* quantized = optional<"quantized">();
  PyObject* quantize_input = optional<"quantize_input">(Py_False);
};

struct HintArguments : Arguments {
  PyObject* scope = required<"scope">();
  PyObject* hints = required<"hints">();
  PyObject* inputs_are_f16 = required<"inputs_are_f16">();
};

struct NamedValue : Arguments {
  PyObject* value = required<"value">();
  PyObject* name = required<"name">();
};

Object fields_of(const Candidate& candidate) {
  return to_dictionary({{"kernel", to_python(candidate.kernel)},
                        {"predicted_us", to_python(candidate.predicted_us)},
                        {"accumulate", to_python(name_of(candidate.accumulate))},
                        {"bound", to_python(candidate.bound)},
                        {"workspace_bytes", to_python(candidate.workspace_bytes)},
                        {"tile_m", to_python(candidate.tile_m)},
                        {"tile_n", to_python(candidate.tile_n)},
                        {"tile_k", to_python(candidate.tile_k)},
                        {"transposed", to_python(candidate.transposed)},
                        {"stages", to_python(candidate.stages)},
                        {"split", to_python(candidate.split)},
                        {"blocks", to_python(candidate.blocks)},
                        {"waves", to_python(candidate.waves)},
                        {"occupancy", to_python(candidate.occupancy)}});
}

/// The query borrows `device`.
Query query_of(const ExplainArguments& arguments, const std::string& device) {
  const DType dtype = to_dtype(arguments.dtype, "dtype");
  std::optional<DType> out_dtype;
  if (arguments.out_dtype != Py_None) out_dtype = to_dtype(arguments.out_dtype, "out_dtype");
  const std::string_view constant = to_constant(arguments.constant);
  Query query{.m = to_size(arguments.m, "m"),
              .n = to_size(arguments.n, "n"),
              .k = to_size(arguments.k, "k"),
              .dtype = dtype,
              .layout = to_name(arguments.layout, "layout"),
              .batch = to_size(arguments.batch, "batch"),
              .hints = to_hints(arguments.scope, arguments.hints, dtype),
              .device = device,
              .sparse = to_flag(arguments.sparse, "sparse"),
              .out_dtype = out_dtype,
              .reads_c = to_flag(arguments.reads_c, "reads_c"),
              .bias = to_flag(arguments.bias, "bias"),
              .activation = to_activation(arguments.activation),
              .a_is_constant = constant == "a",
              .b_is_constant = constant == "b"};
  if (arguments.quantized != Py_None) query.quantized = to_scheme(arguments.quantized);
  query.quantize_input = to_flag(arguments.quantize_input, "quantize_input");
  return query;
}

Object speedup(const ExplainArguments& arguments) {
  const std::string device = to_device_name(arguments.device);
  return to_python(sparse::speedup(query_of(arguments, device)));
}

Object all_fields_of(const Explanation& explanation) {
  const Object ruled_out = to_dictionary({});
  for (const auto& [kernel, reason] : explanation.ruled_out) {
    set_entry(ruled_out, kernel.c_str(), to_python(reason));
  }
  Object fields = fields_of(explanation);
  set_entry(fields, "device", to_python(explanation.device));
  set_entry(fields, "candidates", to_list(explanation.candidates, fields_of));
  set_entry(fields, "ruled_out", ruled_out);
  set_entry(fields, "fitted", to_python(explanation.fitted));
  set_entry(fields, "pinned", to_python(explanation.pinned));
  set_entry(fields, "profile",
            explanation.profile.empty()
                ? share(Py_None)
                : own(PyUnicode_DecodeFSDefault(explanation.profile.c_str())));
  return fields;
}

/// `n` is a tuple for a fused layer.
Object explain_product(const ExplainArguments& arguments) {
  const std::string device = to_device_name(arguments.device);
  if (!PyTuple_Check(arguments.n)) return all_fields_of(explain(query_of(arguments, device)));
  ExplainArguments any_n = arguments;
  any_n.n = arguments.k;
  const Query query = query_of(any_n, device);
  LayerQuery layer{.m = query.m,
                   .k = query.k,
                   .dtype = query.dtype,
                   .hints = query.hints,
                   .device = device,
                   .sparse = query.sparse,
                   .out_dtype = query.out_dtype,
                   .bias = query.bias,
                   .activation = query.activation,
                   .gated = to_flag(arguments.gated, "gated"),
                   .rms_norm = to_flag(arguments.rms_norm, "rms_norm"),
                   .weights_are_constant = query.b_is_constant};
  layer.quantized = query.quantized;
  layer.quantize_input = query.quantize_input;
  for (const Object& n : items_of(arguments.n)) layer.n.push_back(to_size(n.get(), "n"));
  const LayerExplanation explanation = explain_layer(layer);
  Object fields = all_fields_of(explanation);
  set_entry(fields, "steps", to_list(explanation.steps));
  return fields;
}

Object resolve_hints(const HintArguments& arguments) {
  const DType inputs = arguments.inputs_are_f16 == Py_True ? f16 : f32;
  const Hints hints = to_hints(arguments.scope, arguments.hints, inputs);
  return own(PyTuple_Pack(3, to_python(name_of(hints.accumulate)).get(),
                          to_python(hints.tf32).get(), to_python(hints.batch_invariant).get()));
}

Object name_type(const NamedValue& arguments) {
  return to_python(name_of(to_dtype(arguments.value, characters(arguments.name))));
}

Object check_array(const NamedValue& arguments) {
  framework_of(arguments.value, characters(arguments.name));
  return share(Py_None);
}

template <class Parameters>
Object invoke(Object (*function)(const Parameters&), Given given) {
  const Parameters arguments{{given}};
  given.refuse_leftovers();
  return function(arguments);
}

/// Turns exceptions into Python's.
template <auto function>
PyObject* entry(PyObject* module, PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  try {
    return invoke(function, Given(values, count, keywords)).release();
  } catch (const PendingException&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    const Object type(PyObject_GetAttrString(module, "Error"));
    return type ? PyErr_Format(type.get(), "%s", error.what()) : nullptr;
  }
}

template <auto function>
PyMethodDef method(const char* name) {
  // The step through `void (*)()` tells the compiler that the change of type is meant.
  const auto untyped = reinterpret_cast<void (*)()>(&entry<function>);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL | METH_KEYWORDS, nullptr};
}

PyObject* make_module() {
  static std::array methods{
      method<multiply>("multiply"),
      method<fused_linear>("fused_linear"),
      method<run_operator>("run_operator"),
      method<call_operator>("call_operator"),
      method<are_ordinary>("are_ordinary"),
      method<call_module>("call_module"),
      method<run_aten>("run_aten"),
      method<stand_in>("stand_in"),
      method<explain_product>("explain"),
      method<resolve_hints>("resolve_hints"),
      method<name_type>("name_type"),
      method<check_array>("check_array"),
      method<speedup>("speedup"),
      method<prune>("prune"),
      method<packed_bytes>("packed_bytes"),
      method<pack>("pack"),
      method<unpack>("unpack"),
      method<check_bytes>("check_bytes"),
      method<describe_weight>("describe_weight"),
      method<vouch_for_copy>("vouch_for_copy"),
      method<quantize_weight>("quantize_weight"),
      method<pack_codes>("pack_codes"),
      method<unpack_codes>("unpack_codes"),
      method<count_groups>("count_groups"),
      method<describe_scheme>("describe_scheme"),
      method<capture_id>("capture_id"),
      method<hold_in_graphs>("hold_in_graphs"),
      method<quantized_shape>("quantized_shape"),
      method<check_quantized>("check_quantized"),
      method<quantize>("quantize"),
      method<make_tables>("make_tables"),
      method<bind_tables>("bind_tables"),
      method<lookup>("lookup"),
      method<explain_lookup>("explain_lookup"),
      method<weights_gradient>("weights_gradient"),
      method<rows_gradient>("rows_gradient"),
      method<squared_norms>("squared_norms"),
      method<update>("update"),
      method<check_bags>("check_bags"),
      PyMethodDef{},
  };
  static PyModuleDef definition{.m_base = PyModuleDef_HEAD_INIT,
                                .m_name = "tilewright._native",
                                .m_size = -1,
                                .m_methods = methods.data()};
  Object module(PyModule_Create(&definition));
  const Object error(PyErr_NewExceptionWithDoc(
      "tilewright.Error", "A refused or failed call. The message names the cause.",
      PyExc_RuntimeError, nullptr));
  const bool complete =
      module && PyModule_AddObjectRef(module.get(), "Error", error.get()) == 0 &&
      PyModule_AddStringConstant(module.get(), "compilers", TILEWRIGHT_COMPILERS) == 0 &&
      PyModule_AddStringConstant(module.get(), "__version__", TILEWRIGHT_VERSION) == 0;
  return complete ? module.release() : nullptr;
}

}  // namespace
}  // namespace tilewright::python

// NOLINTNEXTLINE(bugprone-reserved-identifier): Python fixes the name.
PyMODINIT_FUNC PyInit__native() { return tilewright::python::make_module(); }
