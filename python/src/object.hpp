// The little of Python's limited API that the extension needs, with owners and exceptions.
#pragma once

#include <Python.h>

#include <algorithm>
#include <array>
#include <concepts>
#include <exception>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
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

/// A string literal as a template's argument.
template <std::size_t size>
struct Name {
  constexpr Name(const char (&literal)[size]) {  // NOLINT(*-explicit-*, *-c-arrays)
    std::ranges::copy(literal, text.begin());
  }
  std::array<char, size> text{};
};

template <Name name>
PyObject* interned() {
  static PyObject* const string = intern(name.text.data()).release();
  return string;
}

/// An attribute, on a path where time counts.
template <Name name>
Object attribute(PyObject* object) {
  return own(PyObject_GetAttr(object, interned<name>()));
}

/// A dictionary's entry, or `None`.
template <Name name>
PyObject* entry_of(PyObject* dictionary) {
  PyObject* value = PyDict_GetItem(dictionary, interned<name>());
  return value == nullptr ? Py_None : value;
}

inline Object import_module(const char* name) { return own(PyImport_ImportModule(name)); }

inline Object attribute(PyObject* object, const char* name) {
  return own(PyObject_GetAttrString(object, name));
}

/// A module's attribute, imported on first use. See `instance` for why it has no guard.
template <Name module, Name name>
const Object& imported() {
  static const Object* found = nullptr;
  if (found == nullptr)
    found = new Object(attribute<name>(import_module(module.text.data()).get()));
  return *found;
}

template <class... Arguments>
Object call(const Object& function, Arguments... arguments) {
  if constexpr (sizeof...(arguments) == 0) return own(PyObject_CallNoArgs(function.get()));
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

inline Object to_python(std::string_view string) {
  return own(PyUnicode_FromStringAndSize(string.data(), static_cast<Py_ssize_t>(string.size())));
}

inline Object to_python(double number) { return own(PyFloat_FromDouble(number)); }

template <std::integral Integer>
Object to_python(Integer number) {
  if constexpr (std::same_as<Integer, bool>) return share(number ? Py_True : Py_False);
  return own(PyLong_FromLongLong(static_cast<long long>(number)));
}

template <class Item>
Object to_list(
    const std::vector<Item>& items,
    Object (*convert)(const Item&) = [](const Item& item) { return to_python(item); }) {
  Object list = own(PyList_New(0));
  for (const Item& item : items) {
    if (PyList_Append(list.get(), convert(item).get()) != 0) throw PendingException();
  }
  return list;
}

inline void set_entry(const Object& dictionary, const char* key, const Object& value) {
  if (PyDict_SetItemString(dictionary.get(), key, value.get()) != 0) throw PendingException();
}

inline Object to_dictionary(std::initializer_list<std::pair<const char*, Object>> entries) {
  Object dictionary = own(PyDict_New());
  for (const auto& [key, value] : entries) set_entry(dictionary, key, value);
  return dictionary;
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
