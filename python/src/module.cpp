// The functions of `tilewright._native`. The package's Python files give them their signatures.
#include <array>
#include <bit>
#include <cstring>
#include <new>

#include "api/internal.hpp"
#include "embedding.hpp"
#include "framework.hpp"
#include "graphs.hpp"
#include "object.hpp"
#include "product.hpp"
#include "tilewright/explain.hpp"
#include "tilewright/sparse.hpp"
#include "values.hpp"
#include "weight.hpp"

namespace tilewright::python {
namespace {

struct ExplainArguments {
  PyObject* m;
  PyObject* n;
  PyObject* k;
  PyObject* dtype;
  PyObject* layout;
  PyObject* batch;
  PyObject* sparse;
  PyObject* device;
  PyObject* scope;
  PyObject* hints;
};

struct HintArguments {
  PyObject* scope;
  PyObject* keywords;
  PyObject* inputs_are_f16;
};

struct TypeArguments {
  PyObject* out_dtype;
};

/// Python hands on the tuple that it has, which is quicker than spreading it.
struct ProductCall {
  PyObject* arguments;  ///< Those of `ProductArguments`, up to `kernel`.
  PyObject* scope;
  PyObject* hints;

  [[nodiscard]] ProductArguments spread() const {
    std::array<PyObject*, sizeof(ProductArguments) / sizeof(PyObject*)> all{};
    const std::size_t count = all.size() - 2;
    for (std::size_t i = 0; i < count; ++i) {
      all[i] = PyTuple_GetItem(arguments, static_cast<Py_ssize_t>(i));
      if (all[i] == nullptr) throw PendingException();
    }
    all[count] = scope;
    all[count + 1] = hints;
    return std::bit_cast<ProductArguments>(all);
  }
};

PyObject* flag_of(bool value) { return value ? Py_True : Py_False; }

/// In the order of the dataclass.
Object fields_of(const Candidate& candidate) {
  return own(Py_BuildValue(
      "sdssniiiOiiLdi", candidate.kernel.c_str(), candidate.predicted_us,
      std::string(name_of(candidate.accumulate)).c_str(), candidate.bound.c_str(),
      static_cast<Py_ssize_t>(candidate.workspace_bytes), candidate.tile_m, candidate.tile_n,
      candidate.tile_k, flag_of(candidate.transposed), candidate.stages, candidate.split,
      static_cast<long long>(candidate.blocks), candidate.waves, candidate.occupancy));
}

/// Gives `NotImplemented` for a call that must be a registered operator.
template <Form form>
Object multiply_if_direct(const ProductCall& call) {
  const ProductArguments arguments = call.spread();
  if (needs_operator(arguments, form)) return share(Py_NotImplemented);
  try {
    return multiply(arguments, form);
  } catch (const NoMemory&) {
    return share(Py_NotImplemented);
  }
}

/// An operator's own work. The dispatcher has seen to its gradients, modes and tracers.
template <Form form>
Object multiply_in_operator(const ProductCall& call) {
  return multiply(call.spread(), form);
}

/// The query borrows `device`.
Query query_of(const ExplainArguments& arguments, const std::string& device) {
  const DType dtype = to_dtype(arguments.dtype, "dtype");
  return {.m = to_size(arguments.m, "m"),
          .n = to_size(arguments.n, "n"),
          .k = to_size(arguments.k, "k"),
          .dtype = dtype,
          .layout = to_name(arguments.layout, "layout"),
          .batch = to_size(arguments.batch, "batch"),
          .hints = to_hints(arguments.scope, arguments.hints, dtype),
          .device = device,
          .sparse = to_flag(arguments.sparse, "sparse")};
}

Object speedup(const ExplainArguments& arguments) {
  const std::string device = to_device_name(arguments.device);
  return own(PyFloat_FromDouble(sparse::speedup(query_of(arguments, device))));
}

Object explain(const ExplainArguments& arguments) {
  const std::string device = to_device_name(arguments.device);
  const Explanation explanation = tilewright::explain(query_of(arguments, device));
  const Object candidates = own(PyList_New(0));
  for (const Candidate& candidate : explanation.candidates) {
    if (PyList_Append(candidates.get(), fields_of(candidate).get()) != 0) throw PendingException();
  }
  const Object ruled_out = own(PyDict_New());
  for (const auto& [kernel, reason] : explanation.ruled_out) {
    const Object text = own(PyUnicode_FromString(reason.c_str()));
    if (PyDict_SetItemString(ruled_out.get(), kernel.c_str(), text.get()) != 0) {
      throw PendingException();
    }
  }
  const Object profile = explanation.profile.empty()
                             ? share(Py_None)
                             : own(PyUnicode_DecodeFSDefault(explanation.profile.c_str()));
  return own(Py_BuildValue("OsOOOOO", fields_of(explanation).get(), explanation.device.c_str(),
                           candidates.get(), ruled_out.get(), flag_of(explanation.fitted),
                           flag_of(explanation.pinned), profile.get()));
}

Object resolve_hints(const HintArguments& arguments) {
  const DType inputs = arguments.inputs_are_f16 == Py_True ? f16 : f32;
  const Hints hints = to_hints(arguments.scope, arguments.keywords, inputs);
  return own(Py_BuildValue("sOO", std::string(name_of(hints.accumulate)).c_str(),
                           flag_of(hints.tf32), flag_of(hints.batch_invariant)));
}

Object name_output_type(const TypeArguments& arguments) {
  const DType dtype = to_dtype(arguments.out_dtype, "out_dtype");
  return own(PyUnicode_FromString(std::string(name_of(dtype)).c_str()));
}

/// Unpacks positional arguments into the function's struct, and turns exceptions into Python's.
template <class Arguments, Object (*function)(const Arguments&)>
PyObject* entry(PyObject* module, PyObject* const* objects, Py_ssize_t count) {
  if (static_cast<std::size_t>(count) * sizeof(PyObject*) != sizeof(Arguments)) {
    PyErr_SetString(PyExc_TypeError, "wrong number of arguments");
    return nullptr;
  }
  Arguments arguments{};
  std::memcpy(&arguments, static_cast<const void*>(objects), sizeof(Arguments));
  try {
    return function(arguments).release();
  } catch (const PendingException&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    const Object type(PyObject_GetAttrString(module, "Error"));
    return type ? PyErr_Format(type.get(), "%s", error.what()) : nullptr;
  }
}

template <class Arguments, Object (*function)(const Arguments&)>
PyMethodDef method(const char* name) {
  // The step through `void (*)()` tells the compiler that the change of type is meant.
  const auto untyped = reinterpret_cast<void (*)()>(&entry<Arguments, function>);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL, nullptr};
}

PyObject* make_module() {
  static std::array methods{
      method<ProductCall, multiply_if_direct<Form::matmul>>("matmul"),
      method<ProductCall, multiply_if_direct<Form::linear>>("linear"),
      method<ProductCall, multiply_in_operator<Form::matmul>>("matmul_in_operator"),
      method<ProductCall, multiply_in_operator<Form::linear>>("linear_in_operator"),
      method<ExplainArguments, explain>("explain"),
      method<HintArguments, resolve_hints>("resolve_hints"),
      method<TypeArguments, name_output_type>("name_output_type"),
      method<ExplainArguments, speedup>("speedup"),
      method<OneArray, prune>("prune"),
      method<OneArray, packed_bytes>("packed_bytes"),
      method<TwoArrays, pack>("pack"),
      method<TwoArrays, unpack>("unpack"),
      method<OneArray, check_bytes>("check_bytes"),
      method<OneArray, describe_weight>("describe_weight"),
      method<TwoArrays, vouch_for_copy>("vouch_for_copy"),
      method<StreamArguments, capture_id>("capture_id"),
      method<HoldArguments, hold_in_graphs>("hold_in_graphs"),
      method<SourceArguments, quantized_shape>("quantized_shape"),
      method<QuantizedArguments, check_quantized>("check_quantized"),
      method<QuantizeArguments, quantize>("quantize"),
      method<TableSettings, make_tables>("make_tables"),
      method<TableArguments, bind_tables>("bind_tables"),
      method<LookupArguments, lookup>("lookup"),
      method<LookupArguments, lookup_with_argmax>("lookup_with_argmax"),
      method<BagArguments, explain_lookup>("explain_lookup"),
      method<GradientArguments, weights_gradient>("weights_gradient"),
      method<RowsArguments, rows_gradient>("rows_gradient"),
      method<NormArguments, squared_norms>("squared_norms"),
      method<UpdateArguments, update>("update"),
      method<HandleArguments, check_bags>("check_bags"),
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
