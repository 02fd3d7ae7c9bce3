#include "formats/quantized/sections.hpp"

#include <cstddef>

#include "core/message.hpp"
#include "formats/quantized/format.hpp"

namespace tilewright::quantized {
namespace {

bool is_dense_type(DType dtype) { return dtype == f16 || dtype == bf16 || dtype == f32; }

void validate_scheme(const Scheme& scheme) {
  if (scheme.format > Quantization::nvfp4) {
    reject("unknown quantisation format: use int4, int8, fp8, fp8_block, mxfp4 or nvfp4");
  }
  if (!is_integer(scheme.format)) {
    if (scheme == Scheme{scheme.format}) return;
    reject(name_of(scheme.format), " fixes its own groups and scales: only int4 and int8 take a ",
           "group size, zero points, a type of scale or a column order");
  }
  if (scheme.group_size < 0 || scheme.group_size % 32 != 0) {
    reject("the group size is ", scheme.group_size,
           ", but it must be a multiple of 32, unless a whole row is one group");
  }
  if (!is_dense_type(scheme.scale_dtype)) {
    reject("the scales are ", name_of(scheme.scale_dtype), ", but they must be f16, bf16 or f32");
  }
  if (scheme.is_reordered && scheme.group_size == 0) {
    reject("a weight with one scale a row has no groups to order its columns by");
  }
}

}  // namespace

void validate_shape(const Shape& shape) {
  validate_scheme(shape.scheme);
  if (!is_dense_type(shape.dtype)) {
    reject("weight is ", name_of(shape.dtype), ", but a quantised one stands for f16, bf16 or f32");
  }
  // Kernels count rows in 32 bits, and a strip's bytes too.
  constexpr std::int64_t most_rows = 1 << 30;
  constexpr std::int64_t most_cols = 1 << 26;
  const std::int64_t experts = shape.experts.value_or(1);
  const auto describe = [&] {
    return concat("weight is ", shape.experts ? concat(experts, "x") : "", shape.rows, "x",
                  shape.cols);
  };
  if (experts < 0 || shape.rows < 0 || shape.cols < 0) {
    reject(describe(), ": a size cannot be negative");
  }
  if (shape.rows > most_rows || experts > most_rows || experts * shape.rows > most_rows ||
      shape.cols > most_cols) {
    reject(describe(), ": a quantised one has at most 2^30 rows in all, and 2^26 columns");
  }
  if (shape.filler_cols < 0 || shape.filler_cols > (shape.scheme.is_reordered ? most_cols : 0) ||
      shape.cols + shape.filler_cols > most_cols) {
    reject(describe(), ", which cannot have ", shape.filler_cols, " columns of filler");
  }
}

PackedWeight packed_weight(const Weight& weight, DType dtype) {
  const Shape& shape = weight.shape;
  validate_shape(shape);
  if (shape.experts) {
    reject("weight is a stack of ", *shape.experts, " matrices, but a product takes one");
  }
  if (dtype == e4m3) {
    reject("x is e4m3, but a quantised weight takes f16, bf16 or f32: quantize_input rounds it");
  }
  const Sections sections(shape);
  PackedWeight packed{
      .format = code_bits(shape.scheme.format) == 4 ? &Quantized::format : &Quantized::wide_format,
      .view = strided(nullptr, dtype, shape.rows, shape.cols, 0, 0).on(weight.device),
      .storage = {},
      .codebook = Codebook{sections.encoding}};
  packed.view.is_constant = weight.is_constant;
  if (shape.scheme.is_reordered) packed.gather = {nullptr, sections.stored_cols};
  if (weight.data == nullptr) return packed;

  const auto* start = static_cast<const std::byte*>(weight.data);
  packed.storage = {start, static_cast<std::size_t>(sections.end)};
  packed.view.data = start + Sections::bricks;
  packed.codebook = {sections.encoding, reinterpret_cast<const RowScales*>(start + sections.rows)};
  if (packed.gather) {
    packed.gather->order = reinterpret_cast<const std::int32_t*>(start + sections.order);
  }
  return packed;
}

}  // namespace tilewright::quantized
