// A native function's parameters are the fields of a struct, each of which names its keyword:
//
//   struct HoldArguments : Arguments {
//     PyObject* address = required<"address">();
//     PyObject* owner = optional<"owner">();
//   };
//
// The first may also be given by position.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "object.hpp"

namespace tilewright::python {

/// The values of one vectorcall. Python interns the keywords in its source, so comparing their
/// addresses is enough; `PyArg_ParseTupleAndKeywords` would need a dictionary for every call.
class Given {
 public:
  Given(PyObject* const* values, Py_ssize_t positional, PyObject* keywords)
      : positional_(values, static_cast<std::size_t>(positional)),
        named_(values + positional,
               keywords == nullptr ? 0 : static_cast<std::size_t>(PyTuple_Size(keywords))) {
    for (std::size_t i = 0; i < named_.size(); ++i) {
      keywords_.at(i) = PyTuple_GetItem(keywords, static_cast<Py_ssize_t>(i));
    }
  }

  /// The next parameter's value, or null.
  PyObject* take(PyObject* keyword) {
    if (taken_ < positional_.size()) return positional_[taken_++];
    // As a rule they come in the order of the parameters.
    std::size_t i = taken_ - positional_.size();
    if (i == named_.size()) return nullptr;
    if (keywords_[i] != keyword) {
      const std::span all(keywords_.data(), named_.size());
      i = static_cast<std::size_t>(std::ranges::find(all, keyword) - all.begin());
      if (i == named_.size()) return nullptr;
    }
    ++taken_;
    return named_[i];
  }

  /// The positional values that are left, as a tuple.
  Object take_positional() {
    const std::size_t count = positional_.size() - std::min(taken_, positional_.size());
    Object tuple = own(PyTuple_New(static_cast<Py_ssize_t>(count)));
    for (Py_ssize_t i = 0; taken_ < positional_.size(); ++i) {
      PyTuple_SetItem(tuple.get(), i, share(positional_[taken_++]).release());
    }
    return tuple;
  }

  Object take_keywords() {
    taken_ += named_.size();
    return keywords();
  }

  /// All that is left, to be read by someone else. No keyword may have been taken.
  Given take_rest() {
    const Given rest = *this;
    taken_ = positional_.size() + named_.size();
    return rest;
  }

  /// The values that are left, with a keyword or without.
  [[nodiscard]] std::span<PyObject* const> values() const {
    return std::span(positional_.data(), positional_.size() + named_.size()).subspan(taken_);
  }

  void refuse_leftovers() const {
    if (taken_ == positional_.size() + named_.size()) return;
    PyErr_SetString(PyExc_TypeError, "unexpected argument");
    throw PendingException();
  }

  /// Those that were given by keyword, as a dictionary.
  [[nodiscard]] Object keywords() const {
    Object dictionary = own(PyDict_New());
    for (std::size_t i = 0; i < named_.size(); ++i) {
      if (PyDict_SetItem(dictionary.get(), keywords_[i], named_[i]) != 0) throw PendingException();
    }
    return dictionary;
  }

 private:
  std::span<PyObject* const> positional_;
  std::span<PyObject* const> named_;
  std::array<PyObject*, 24> keywords_{};
  std::size_t taken_ = 0;
};

struct Arguments {
  Given& given;

  template <Name name>
  [[nodiscard]] PyObject* required() const {
    if (PyObject* value = given.take(interned<name>())) return value;
    PyErr_Format(PyExc_TypeError, "missing argument %R", interned<name>());
    throw PendingException();
  }

  template <Name name>
  [[nodiscard]] PyObject* optional(PyObject* usual = Py_None) const {
    PyObject* value = given.take(interned<name>());
    return value == nullptr ? usual : value;
  }
};

}  // namespace tilewright::python
