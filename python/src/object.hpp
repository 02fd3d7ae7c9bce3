// The little of Python's limited API that the extension needs, with owners and exceptions.
#pragma once

#include <Python.h>

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tilewright::python {

/// Unwinds to the interpreter, whose error indicator is already set.
struct PendingException : std::exception {};

struct Release {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};

/// An owned reference. A plain `PyObject*` is always borrowed.
using Object = std::unique_ptr<PyObject, Release>;

/// Takes the result of an API call that returns a new reference, or null on failure.
inline Object own(PyObject* result) {
  if (result == nullptr) throw PendingException();
  return Object(result);
}

inline Object share(PyObject* object) { return Object(Py_NewRef(object)); }

/// Looking up an interned name hits the type's cache, and builds no string.
inline Object intern(const char* name) { return own(PyUnicode_InternFromString(name)); }

inline Object import_module(const char* name) { return own(PyImport_ImportModule(name)); }

inline Object attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}

template <class... Arguments>
Object call(const Object& function, Arguments... arguments) {
  return own(PyObject_CallFunctionObjArgs(function.get(), arguments..., nullptr));
}

inline bool is_true(const Object& object) { return object.get() == Py_True; }

inline PyObject* type_of(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)); }

/// The characters of a `str`, which last as long as it does.
inline std::string_view characters(PyObject* string) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(string, &size);
  if (data == nullptr) throw PendingException();
  return {data, static_cast<std::size_t>(size)};
}

inline std::string text(PyObject* object) {
  return std::string(characters(own(PyObject_Str(object)).get()));
}

inline std::string repr(PyObject* object) { return text(own(PyObject_Repr(object)).get()); }

inline std::string attribute_text(PyObject* object, const char* name) {
  return text(attribute(object, name).get());
}

inline std::string type_name(PyObject* object) {
  return attribute_text(type_of(object), "__name__");
}

/// The items of a list or a tuple.
inline std::vector<Object> items_of(PyObject* sequence) {
  const Py_ssize_t size = PySequence_Size(sequence);
  if (size < 0) throw PendingException();
  std::vector<Object> items;
  items.reserve(static_cast<std::size_t>(size));
  for (Py_ssize_t i = 0; i < size; ++i) items.push_back(own(PySequence_GetItem(sequence, i)));
  return items;
}

/// Hands a value to Python, in a capsule named `Value::capsule_name`.
template <class Value>
Object to_capsule(std::unique_ptr<Value> value) {
  Object capsule = own(PyCapsule_New(value.get(), Value::capsule_name, [](PyObject* dying) {
    delete static_cast<Value*>(PyCapsule_GetPointer(dying, Value::capsule_name));
  }));
  std::ignore = value.release();
  return capsule;
}

template <class Value>
Value& from_capsule(PyObject* capsule) {
  auto* value = static_cast<Value*>(PyCapsule_GetPointer(capsule, Value::capsule_name));
  if (value == nullptr) throw PendingException();
  return *value;
}

/// Lets other threads run during `work`. This is no scope guard because taking the lock back ends
/// a daemon thread at shutdown, and doing that inside a destructor aborts the process.
template <class Work>
void without_gil(const Work& work) {
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    PyEval_RestoreThread(thread);
    throw;
  }
  PyEval_RestoreThread(thread);
}

}  // namespace tilewright::python
