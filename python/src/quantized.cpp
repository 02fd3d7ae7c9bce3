#include "quantized.hpp"

#include <optional>
#include <span>
#include <variant>

#include "api/internal.hpp"
#include "tilewright/quantized.hpp"
#include "values.hpp"

namespace tilewright::python {
namespace {

quantized::Weight checked_quantized(PyObject* object) {
  return std::get<quantized::Weight>(checked_weight(object));
}

quantized::Shape shape_from(PyObject* scheme, DType dtype, const Shape& sizes) {
  quantized::Shape shape{to_scheme(scheme), dtype, sizes.at(sizes.size() - 2), sizes.back()};
  if (sizes.size() == 3) shape.experts = sizes.front();
  return shape;
}

template <class Item>
const Item* items_in(PyObject* array) {
  return array == Py_None ? nullptr : reinterpret_cast<const Item*>(bytes_of(array).data);
}

quantized::Codes codes_of(const CodesArguments& arguments, const quantized::Shape& shape) {
  return {.shape = shape,
          .codes = items_in<std::uint8_t>(arguments.codes),
          .scales = items_in<std::byte>(arguments.scales),
          .zero_points = items_in<std::uint8_t>(arguments.zero_points),
          .global_scales = items_in<float>(arguments.global_scale),
          .groups = items_in<std::int32_t>(arguments.g_idx),
          .group_count = to_size(arguments.group_count, "group_count"),
          .device = bytes_of(arguments.codes).device};
}

Stream stream_for(PyObject* array, Device device) {
  const Framework& framework = framework_of(array, "weight");
  framework.refuse_tracing();
  return framework.current_stream(device);
}

/// A new weight of this shape, whose bytes `write` fills.
template <class Write>
Object make_weight(PyObject* allocate, const quantized::Shape& shape, const Write& write) {
  Object object = call(share(allocate), to_python(quantized::packed_bytes(shape)).get());
  const Bytes storage = bytes_of(object.get());
  quantized::Weight weight;
  without_gil([&] { weight = write(std::span(storage.data, storage.size)); });
  write_note(object.get(), weight);
  return object;
}

}  // namespace

quantized::Scheme to_scheme(PyObject* scheme) {
  const auto field = [&](const char* name) { return attribute(scheme, name); };
  const Object group_size = field("group_size");
  const std::optional format = quantization_named(to_name(field("format").get(), "format"));
  if (!format) reject("unknown format ", repr(field("format").get()));
  return {.format = *format,
          .group_size = group_size.get() == Py_None
                            ? 0
                            : static_cast<int>(to_size(group_size.get(), "group_size")),
          .has_zero_points = !to_flag(field("symmetric").get(), "symmetric"),
          .scale_dtype = to_dtype(field("scale_dtype").get(), "the scales' type"),
          .is_reordered = to_flag(field("act_order").get(), "act_order")};
}

Object describe_scheme(const OneArray& arguments) {
  const quantized::Scheme scheme = checked_quantized(arguments.array).shape.scheme;
  return to_dictionary(
      {{"format", to_python(name_of(scheme.format))},
       {"group_size", scheme.group_size == 0 ? share(Py_None) : to_python(scheme.group_size)},
       {"symmetric", to_python(!scheme.has_zero_points)},
       {"scale_dtype", to_python(name_of(scheme.scale_dtype))},
       {"act_order", to_python(scheme.is_reordered)}});
}

Object count_groups(const OneArray& arguments) {
  const quantized::Weight weight = checked_quantized(arguments.array);
  Stream stream = stream_for(arguments.array, weight.device);
  std::int64_t count = 0;
  without_gil([&] { count = quantized::group_count(weight, stream); });
  return to_python(count);
}

Object quantize_weight(const QuantizeWeightArguments& arguments) {
  const DenseWeight dense(arguments.weight, Access::read, /*may_be_stack=*/true);
  const auto shape = shape_from(arguments.scheme, dense.operand.dtype, dense.operand.shape());
  return make_weight(arguments.allocate, shape, [&](std::span<std::byte> storage) {
    return quantized::quantize(dense.matrix, shape, storage, dense.stream);
  });
}

Object pack_codes(const PackCodesArguments& arguments) {
  Shape sizes;
  for (const Object& size : items_of(arguments.shape)) sizes.push_back(to_size(size.get(), "size"));
  const DType dtype = to_dtype(arguments.dtype, "dtype");
  quantized::Codes codes = codes_of(arguments, shape_from(arguments.scheme, dtype, sizes));
  Stream stream = stream_for(arguments.codes, codes.device);
  without_gil([&] { codes.shape = quantized::shape_of(codes, stream); });
  return make_weight(arguments.allocate, codes.shape, [&](std::span<std::byte> storage) {
    return quantized::pack(codes, storage, stream);
  });
}

Object unpack_codes(const UnpackCodesArguments& arguments) {
  const quantized::Weight weight = checked_quantized(arguments.weight);
  const quantized::Codes codes = codes_of(arguments, weight.shape);
  Stream stream = stream_for(arguments.codes, codes.device);
  without_gil([&] { quantized::unpack_codes(weight, codes, stream); });
  return share(Py_None);
}

}  // namespace tilewright::python
