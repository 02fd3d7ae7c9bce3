#include "weight.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "api/internal.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::python {
namespace {

/// The fields that a weight starts with. On the host they are compared at each use, since NumPy and
/// collectives write to a tensor without advancing its version.
using Header = std::array<std::byte, 32>;

Header header_of(const Bytes& bytes) {
  Header header{};
  if (bytes.device == host) std::copy_n(bytes.data, header.size(), header.begin());
  return header;
}

/// These bytes held this weight.
struct Note {
  static constexpr const char* capsule_name = "tilewright.checked";

  Bytes bytes;
  sparse::Weight weight;
  Header header;
  Object alias;  ///< `None`, or an array that is quicker to ask about the same bytes.
};

Bytes bytes_of(PyObject* array) {
  constexpr std::string_view name = "the packed weight";
  return framework_of(array, name).view_bytes(array, name);
}

void write_note(PyObject* object, const Bytes& bytes, sparse::Weight weight) {
  weight.data = bytes.data;
  weight.device = bytes.device;
  const Object capsule = to_capsule(std::make_unique<Note>(
      Note{bytes, weight, header_of(bytes), call(attribute(object, "_alias"))}));
  if (PyObject_SetAttr(object, interned<"_checked">(), capsule.get()) != 0)
    throw PendingException();
}

/// The weight in the object's note, if that is still true of its bytes.
std::optional<sparse::Weight> noted_weight(PyObject* object) {
  const Object capsule = attribute<"_checked">(object);
  if (capsule.get() == Py_None) return std::nullopt;
  const Note& note = from_capsule<Note>(capsule.get());
  const Bytes bytes = bytes_of(note.alias.get() == Py_None ? object : note.alias.get());
  const bool is_current = bytes.version && bytes == note.bytes && header_of(bytes) == note.header;
  return is_current ? std::optional(note.weight) : std::nullopt;
}

sparse::Weight checked_weight(PyObject* object) {
  if (const std::optional<sparse::Weight> noted = noted_weight(object)) return *noted;
  const Bytes bytes = bytes_of(object);
  if (!bytes.is_contiguous) reject("the packed weight's bytes must be contiguous");
  Stream stream = framework_of(object, "weight").current_stream(bytes.device);
  sparse::Weight weight;
  without_gil([&] { weight = sparse::load({bytes.data, bytes.size}, bytes.device, stream); });
  write_note(object, bytes, weight);
  return weight;
}

/// An [N, K] array, and the stream to use it on.
struct DenseWeight {
  DenseWeight(PyObject* object, Access access)
      : framework(framework_of(object, "weight")),
        operand(framework.view(object, "weight", access)) {
    framework.refuse_tracing();
    matrix = as_matrix(operand);
    stream = framework.current_stream(operand.device);
  }

  const Framework& framework;
  Operand operand;
  Matrix matrix;
  Stream stream;
};

}  // namespace

Operand view_packed(PyObject* weight, std::string_view name) {
  const sparse::Weight packed = checked_weight(weight);
  return {{.name = name,
           .data = static_cast<std::byte*>(const_cast<void*>(packed.data)),
           .dtype = packed.dtype,
           .device = packed.device,
           .dimensions = {{packed.rows, 0}, {packed.cols, 0}},
           .is_packed = true},
          share(weight)};
}

Object prune(const OneArray& arguments) {
  const DenseWeight weight(arguments.array, Access::read);
  Object result =
      weight.framework.empty(weight.operand.owner.get(), weight.operand.shape(), std::nullopt);
  const DenseWeight pruned(result.get(), Access::allocated);
  without_gil([&] { sparse::prune(weight.matrix, pruned.matrix, weight.stream); });
  return result;
}

Object packed_bytes(const OneArray& arguments) {
  const Matrix weight = DenseWeight(arguments.array, Access::read).matrix;
  return to_python(sparse::packed_bytes(weight.dtype, weight.rows, weight.cols));
}

Object pack(const TwoArrays& arguments) {
  const DenseWeight weight(arguments.source, Access::read);
  const Bytes storage = bytes_of(arguments.target);
  sparse::Weight packed;
  without_gil(
      [&] { packed = sparse::pack(weight.matrix, {storage.data, storage.size}, weight.stream); });
  write_note(arguments.target, storage, packed);
  return share(Py_None);
}

Object unpack(const TwoArrays& arguments) {
  const sparse::Weight packed = checked_weight(arguments.source);
  const DenseWeight weight(arguments.target, Access::allocated);
  without_gil([&] { sparse::unpack(packed, weight.matrix, weight.stream); });
  return share(Py_None);
}

Object check_bytes(const OneArray& arguments) {
  std::ignore = bytes_of(arguments.array);
  return share(Py_None);
}

Object describe_weight(const OneArray& arguments) {
  const sparse::Weight weight = checked_weight(arguments.array);
  return own(Py_BuildValue("sLL", std::string(name_of(weight.dtype)).c_str(),
                           static_cast<long long>(weight.rows),
                           static_cast<long long>(weight.cols)));
}

Object vouch_for_copy(const TwoArrays& arguments) {
  if (const auto weight = noted_weight(arguments.source)) {
    write_note(arguments.target, bytes_of(arguments.target), *weight);
  }
  return share(Py_None);
}

}  // namespace tilewright::python
