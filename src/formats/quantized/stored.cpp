#include "formats/quantized/stored.hpp"

#include <algorithm>
#include <utility>

#include "core/message.hpp"
#include "formats/header.hpp"

namespace tilewright::quantized {
namespace {

// The header numbers these from 1.
constexpr std::array stored_formats{Quantization::int4,  Quantization::int8,
                                    Quantization::fp8,   Quantization::fp8_block,
                                    Quantization::mxfp4, Quantization::nvfp4};
constexpr std::array stored_types{f16, bf16, f32};

constexpr unsigned zero_points_flag = 1, reordered_flag = 2, stack_flag = 4;

std::uint8_t number_of(const auto& known, auto value) {
  return static_cast<std::uint8_t>(std::ranges::find(known, value) - known.begin() + 1);
}

auto numbered(const auto& known, unsigned number, std::string_view field) {
  if (number < 1 || number > known.size()) reject("it names an unknown ", field, ", ", number);
  return known[number - 1];
}

Shape shape_in(const Header& header) {
  if (header.flags > (zero_points_flag | reordered_flag | stack_flag))
    reject("it has unknown flags, ", unsigned{header.flags});
  if (!std::in_range<int>(header.group_size)) reject("its group size is ", header.group_size);
  Shape shape{.scheme = {.format = numbered(stored_formats, header.format, "format"),
                         .group_size = static_cast<int>(header.group_size),
                         .has_zero_points = (header.flags & zero_points_flag) != 0,
                         .scale_dtype = numbered(stored_types, header.scale_dtype, "scale type"),
                         .is_reordered = (header.flags & reordered_flag) != 0},
              .dtype = numbered(stored_types, header.dtype, "type"),
              .rows = header.rows,
              .cols = header.cols,
              .filler_cols = header.filler_cols};
  if ((header.flags & stack_flag) != 0) shape.experts = header.experts;
  if (header.experts != shape.experts.value_or(1))
    reject("it is no stack, but has ", header.experts, " experts");
  validate_shape(shape);
  if (header.group_count != count_groups(shape, header.group_count))
    reject("group_count is ", header.group_count, ", which its sizes do not give");
  return shape;
}

}  // namespace

std::int64_t group_cols(const Shape& shape) {
  const Scheme& scheme = shape.scheme;
  if (scheme.format == Quantization::fp8_block) return scale_block;
  if (scheme.format == Quantization::mxfp4 || scheme.format == Quantization::nvfp4)
    return cell_cols(Encoding(scheme));
  return scheme.group_size > 0 ? scheme.group_size : std::max<std::int64_t>(shape.cols, 1);
}

std::int64_t count_groups(const Shape& shape, std::int64_t given) {
  if (shape.cols == 0) return 0;
  if (shape.scheme.is_reordered) {
    if (given < 1 || given > 1 << 26)
      reject("group_count is ", given, ", but a reordered weight needs from 1 to 2^26");
    return given;
  }
  const std::int64_t count = ceil_div(shape.cols, group_cols(shape));
  if (given != 0 && given != count)
    reject("group_count is ", given, ", but a row of ", describe(shape), " has ", count, " groups");
  return count;
}

std::string describe(const Shape& shape) {
  return concat("a ", shape.experts ? concat(*shape.experts, "x") : "", shape.rows, "x", shape.cols,
                " weight of ", name_of(shape.scheme.format));
}

Header header_of(const Shape& shape, std::int64_t group_count) {
  const Scheme& scheme = shape.scheme;
  Header header{.format = number_of(stored_formats, scheme.format),
                .dtype = number_of(stored_types, shape.dtype),
                .scale_dtype = number_of(stored_types, scheme.scale_dtype),
                .flags = static_cast<std::uint8_t>((scheme.has_zero_points ? zero_points_flag : 0) |
                                                   (scheme.is_reordered ? reordered_flag : 0) |
                                                   (shape.experts ? stack_flag : 0)),
                .experts = shape.experts.value_or(1),
                .rows = shape.rows,
                .cols = shape.cols,
                .filler_cols = shape.filler_cols,
                .group_size = scheme.group_size,
                .group_count = group_count};
  header.checksum = header_checksum(header);
  return header;
}

Shape read_header(const Header& header, std::size_t size) {
  check_header(header, size);
  Shape shape;
  try {
    shape = shape_in(header);
  } catch (const Error& error) {
    reject_header(error.what());
  }
  check_stored_size(size, Layout(shape).bytes(), describe(shape));
  return shape;
}

}  // namespace tilewright::quantized
