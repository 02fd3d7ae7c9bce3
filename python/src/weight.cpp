#include "weight.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "api/internal.hpp"

namespace tilewright::python {
namespace {

/// The fields that a weight starts with. On the host they are compared at each use, since NumPy and
/// collectives write to a tensor without advancing its version.
using Header = std::array<std::byte, 128>;

Header header_of(const Bytes& bytes) {
  Header header{};
  if (bytes.device == host) std::copy_n(bytes.data, header.size(), header.begin());
  return header;
}

/// These bytes held this weight.
struct Note {
  static constexpr const char* capsule_name = "tilewright.checked";

  Bytes bytes;
  Packed weight;
  Header header;
  Object alias;  ///< `None`, or an array that is quicker to ask about the same bytes.
};

/// The weight in the object's note, if that is still true of its bytes.
std::optional<Packed> noted_weight(PyObject* object) {
  const Object capsule = attribute<"_checked">(object);
  if (capsule.get() == Py_None) return std::nullopt;
  const Note& note = from_capsule<Note>(capsule.get());
  const Bytes bytes = bytes_of(note.alias.get() == Py_None ? object : note.alias.get());
  const bool is_current = bytes.version && bytes == note.bytes && header_of(bytes) == note.header;
  return is_current ? std::optional(note.weight) : std::nullopt;
}

Array as_array(const sparse::Weight& weight) {
  return {.data = static_cast<std::byte*>(const_cast<void*>(weight.data)),
          .dtype = weight.dtype,
          .device = weight.device,
          .dimensions = {{weight.rows, 0}, {weight.cols, 0}},
          .is_packed = true};
}

Array as_array(const quantized::Weight& weight) {
  const quantized::Shape& shape = weight.shape;
  Array array =
      as_array(sparse::Weight{weight.data, shape.dtype, shape.rows, shape.cols, weight.device});
  if (shape.experts) array.dimensions.insert(array.dimensions.begin(), {*shape.experts, 0});
  array.quantized = shape;
  return array;
}

Array checked_array(PyObject* object) {
  return std::visit([](const auto& weight) { return as_array(weight); }, checked_weight(object));
}

}  // namespace

Bytes bytes_of(PyObject* array) {
  constexpr std::string_view name = "the packed weight";
  return framework_of(array, name).view_bytes(array, name);
}

void write_note(PyObject* object, const Packed& weight) {
  const Bytes bytes = bytes_of(object);
  auto note = std::make_unique<Note>(
      Note{bytes, weight, header_of(bytes), call(attribute(object, "_alias"))});
  const auto relocate = [&](auto& view) {
    view.data = bytes.data;
    view.device = bytes.device;
  };
  std::visit(relocate, note->weight);
  if (PyObject_SetAttr(object, interned<"_checked">(), to_capsule(std::move(note)).get()) != 0) {
    throw PendingException();
  }
}

Packed checked_weight(PyObject* object) {
  if (const std::optional<Packed> noted = noted_weight(object)) return *noted;
  if (const Object inner = attribute<"_inner">(object); inner.get() != Py_None) {
    return checked_weight(inner.get());
  }
  const Bytes bytes = bytes_of(object);
  if (!bytes.is_contiguous) reject("the packed weight's bytes must be contiguous");
  Stream stream = framework_of(object, "weight").current_stream(bytes.device);
  const bool is_quantized = is_true(attribute(object, "_is_quantized"));
  const std::span stored(bytes.data, bytes.size);
  Packed weight;
  without_gil([&] {
    weight = is_quantized ? Packed(quantized::load(stored, bytes.device, stream))
                          : Packed(sparse::load(stored, bytes.device, stream));
  });
  write_note(object, weight);
  return weight;
}

Operand view_packed(PyObject* weight, std::string_view name, DType inputs) {
  Operand operand{checked_array(weight), share(weight)};
  operand.name = name;
  if (operand.quantized) operand.dtype = operand.quantized->dtype = inputs;
  return operand;
}

DenseWeight::DenseWeight(PyObject* object, Access access, bool may_be_stack)
    : framework(framework_of(object, "weight")), operand(framework.view(object, "weight", access)) {
  framework.refuse_tracing();
  Array last = static_cast<const Array&>(operand);
  if (may_be_stack) {
    if (last.rank() == 3) last.dimensions.erase(last.dimensions.begin());
    if (last.rank() != 2) reject(describe(operand), "; it must be [N, K] or [E, N, K]");
  }
  matrix = as_matrix(last);
  matrix.batch = operand.from_end(2).size;
  matrix.batch_stride = operand.from_end(2).stride;
  stream = framework.current_stream(operand.device);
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
  write_note(arguments.target, packed);
  return share(Py_None);
}

Object unpack(const TwoArrays& arguments) {
  const Packed packed = checked_weight(arguments.source);
  const DenseWeight weight(arguments.target, Access::allocated, /*may_be_stack=*/true);
  without_gil([&] {
    std::visit([&](const auto& each) { unpack(each, weight.matrix, weight.stream); }, packed);
  });
  return share(Py_None);
}

Object check_bytes(const OneArray& arguments) {
  std::ignore = bytes_of(arguments.array);
  return share(Py_None);
}

Object describe_weight(const OneArray& arguments) {
  const Array weight = checked_array(arguments.array);
  return to_tuple(weight.shape(), to_python(name_of(weight.dtype)).get());
}

Object vouch_for_copy(const TwoArrays& arguments) {
  if (const auto weight = noted_weight(arguments.source)) write_note(arguments.target, *weight);
  return share(Py_None);
}

}  // namespace tilewright::python
