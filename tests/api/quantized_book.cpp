#include "quantized_book.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/encoding.hpp"
#include "core/integer.hpp"
#include "core/message.hpp"

namespace tilewright::test::packing {
namespace {

using enum Quantization;
using quantized::Scheme;
using quantized::Shape;

float small_float(unsigned bits, int exponent_bits, int mantissa_bits) {
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = static_cast<int>(bits >> mantissa_bits) % (1 << exponent_bits);
  const unsigned mantissa = bits % (1U << mantissa_bits) + (exponent > 0 ? 1U << mantissa_bits : 0);
  const float magnitude =
      std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  return bits >> (exponent_bits + mantissa_bits) != 0 ? -magnitude : magnitude;
}

std::int64_t group_size_of(const Shape& shape) {
  const Scheme& scheme = shape.scheme;
  if (scheme.format == fp8_block) return 128;
  if (scheme.format == mxfp4) return 32;
  if (scheme.format == nvfp4) return 16;
  return scheme.group_size > 0 ? scheme.group_size : std::max<std::int64_t>(shape.cols, 1);
}

/// The scales that a brick has for each row.
int slots_of(const Scheme& scheme) {
  if (scheme.format == fp8) return 0;
  if (scheme.format == int8 && scheme.group_size == 0 && !scheme.has_zero_points) return 0;
  if (scheme.format == nvfp4) return 4;
  return scheme.format == mxfp4 || scheme.group_size % 64 != 0 ? 2 : 1;
}

unsigned default_zero(Quantization format) { return format == int4 ? 8 : format == int8 ? 128 : 0; }

float headroom_for(const Parts& parts, float largest_scale) {
  const Quantization format = parts.shape.scheme.format;
  if (format == nvfp4) return 1;
  const int top = format == int4 ? 10 : format == int8 ? 6 : format == mxfp4 ? 11 : 5;
  const int exponent = largest_scale == 0 ? -127 : std::ilogb(largest_scale);
  return std::ldexp(1.F, std::min(top - exponent, parts.scale_dtype == f16 ? 0 : 120));
}

std::vector<std::int32_t> order_of(const Parts& parts, std::int64_t expert, std::size_t cell) {
  std::vector<std::int32_t> order;
  const std::int64_t cols = parts.shape.cols;
  const bool is_reordered = parts.shape.scheme.is_reordered;
  for (std::int64_t group = 0; group < (is_reordered ? parts.group_count : 1); ++group) {
    order.resize(round_up(order.size(), cell), -1);
    for (std::int32_t col = 0; col < cols; ++col) {
      if (!is_reordered || parts.groups[expert * cols + col] == group) order.push_back(col);
    }
  }
  while (!order.empty() && order.back() < 0) order.pop_back();
  return order;
}

template <class T>
void put(Bytes& bytes, std::int64_t at, T value, std::size_t size = sizeof(T)) {
  std::memcpy(&bytes.at(at), &value, size);
}

std::uint64_t checksum_of(const Bytes& bytes, std::int64_t begin, std::int64_t end) {
  std::uint64_t sum = 0;
  for (std::int64_t i = 0; i < (end - begin) / 4; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[begin + 4 * i], 4);
    sum += std::uint64_t{word} * (2 * i + 1);
  }
  return sum;
}

void put_header(Bytes& bytes, const Parts& parts, std::int64_t filler_cols) {
  const auto& [scheme, dtype, rows, cols, experts, ignored] = parts.shape;
  const auto number = [](DType type) { return type == f16 ? 1 : type == bf16 ? 2 : 3; };
  std::memcpy(bytes.data(), "TWQUANTZ", 8);
  put(bytes, 8, 1);
  put(bytes, 12, static_cast<int>(scheme.format) + 1, 1);
  put(bytes, 13, number(dtype), 1);
  put(bytes, 14, number(scheme.scale_dtype), 1);
  put(bytes, 15,
      (scheme.has_zero_points ? 1 : 0) + (scheme.is_reordered ? 2 : 0) + (experts ? 4 : 0), 1);
  put(bytes, 16,
      std::array<std::int64_t, 6>{experts.value_or(1), rows, cols, filler_cols, scheme.group_size,
                                  parts.group_count});
}

/// One row's share of a brick. `columns` has its 64 stored columns, and `row` is -1 past the edge.
void put_row(Bytes& bytes, std::int64_t brick, const Parts& parts, std::int64_t row, int r,
             const std::int32_t* columns) {
  const Scheme& scheme = parts.shape.scheme;
  const int bits = code_bits(scheme.format), slots = slots_of(scheme);
  const int size = size_of(parts.scale_dtype), cell = 64 / std::max(slots, 1);
  const std::int64_t scales = brick + 128 * bits;
  for (int c = 0; c < 64; ++c) {
    const std::int32_t first = row < 0 ? -1 : columns[c / cell * cell];
    const std::int64_t at = first < 0 ? -1 : parts.scale_index(row, parts.group_of(row, first));
    const unsigned zero = !scheme.has_zero_points ? default_zero(scheme.format)
                          : at < 0                ? 0
                                                  : parts.zero_points[at];
    const unsigned code =
        row < 0 || columns[c] < 0 ? zero : parts.codes[row * parts.shape.cols + columns[c]];
    const int lane = r % 8 * 4 + c % 8 / 2;
    const int index = bits == 4 ? lane * 32 + c / 16 * 8 + c % 2 * 4 + c / 8 % 2 * 2 + r / 8
                                : r / 8 * 512 + c / 16 * 128 + lane * 4 + c / 8 % 2 * 2 + c % 2;
    bytes[brick + index * bits / 8] |= static_cast<std::byte>(code << index * bits % 8);
    if (at < 0 || slots == 0) continue;
    const int slot = scheme.format == fp8_block ? c % 4 : (r % 8 * slots + c / cell) * 2 + r / 8;
    put(bytes, scales + slot * size, parts.scale_bits(at), size);
    if (scheme.has_zero_points) put(bytes, scales + 16 * slots * size + slot, zero, 1);
  }
}

std::array<float, 2> row_scales_of(const Parts& parts, std::int64_t row) {
  if (row < 0 || parts.shape.cols == 0) return {1, 1};
  float largest = 0;
  for (std::int64_t col = 0; col < parts.shape.cols; ++col) {
    largest = std::max(largest, std::abs(parts.scale(row, parts.group_of(row, col))));
  }
  return {slots_of(parts.shape.scheme) == 0 ? parts.scale(row, 0)
          : parts.global_scales.empty()     ? 1
                                            : parts.global_scales[row],
          headroom_for(parts, largest)};
}

}  // namespace

float value_of_bits(DType dtype, std::uint32_t bits) {
  if (dtype == e4m3) return small_float(bits, 4, 3);
  if (dtype == f16) return small_float(bits, 5, 10);
  return std::bit_cast<float>(dtype == bf16 ? bits << 16 : bits);
}

Parts::Parts(const Shape& its_shape, std::int64_t given_groups)
    : shape(its_shape),
      scale_dtype(Encoding(shape.scheme).scale_dtype),
      group_size(group_size_of(shape)),
      group_count(given_groups > 0 ? given_groups : ceil_div(shape.cols, group_size)),
      codes(rows() * shape.cols),
      scales(rows() == 0 ? 0 : scale_index(rows(), 0) * size_of(scale_dtype)),
      zero_points(shape.scheme.has_zero_points ? rows() * group_count : 0),
      global_scales(shape.scheme.format == nvfp4 ? rows() : 0),
      groups(shape.scheme.is_reordered ? shape.experts.value_or(1) * shape.cols : 0) {}

std::int64_t Parts::group_of(std::int64_t row, std::int64_t col) const {
  return groups.empty() ? col / group_size : groups[row / shape.rows * shape.cols + col];
}

std::int64_t Parts::scale_index(std::int64_t row, std::int64_t group) const {
  if (shape.scheme.format != fp8_block) return row * group_count + group;
  const std::int64_t block = row / shape.rows * ceil_div(shape.rows, 128) + row % shape.rows / 128;
  return block * group_count + group;
}

std::uint32_t Parts::scale_bits(std::int64_t index) const {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &scales[index * size_of(scale_dtype)], size_of(scale_dtype));
  return bits;
}

void Parts::set_scale_bits(std::int64_t index, std::uint32_t bits) {
  std::memcpy(&scales.at(index * size_of(scale_dtype)), &bits, size_of(scale_dtype));
}

float Parts::scale(std::int64_t row, std::int64_t group) const {
  const std::uint32_t bits = scale_bits(scale_index(row, group));
  return shape.scheme.format == mxfp4 ? std::ldexp(1.F, static_cast<int>(bits) - 127)
                                      : value_of_bits(scale_dtype, bits);
}

float Parts::value(std::int64_t row, std::int64_t col) const {
  const Quantization format = shape.scheme.format;
  const std::int64_t group = group_of(row, col);
  const unsigned code = codes[row * shape.cols + col];
  const double zero =
      zero_points.empty() ? default_zero(format) : zero_points[scale_index(row, group)];
  const double level = is_integer(format) ? code - zero
                       : is_fp8(format)   ? small_float(code, 4, 3)
                                          : small_float(code, 2, 1);
  const double exact = level * scale(row, group) * (global_scales.empty() ? 1 : global_scales[row]);
  return static_cast<float>(exact);
}

quantized::Codes Parts::view() const {
  return {shape,         codes.data(), scales.data(), zero_points.data(), global_scales.data(),
          groups.data(), group_count,  host};
}

std::vector<Scheme> all_schemes() {
  return {{int4, 128},
          {int4, 32, true, bf16},
          {int4, 96, false, f32},
          {int4, 0, true},
          {int4, 64, true, f16, true},
          {int8, 0, false, bf16},
          {int8, 0, true, f32},
          {int8, 64},
          {int8, 32, false, f32, true},
          {fp8},
          {fp8_block},
          {mxfp4},
          {nvfp4}};
}

std::string label_of(const Scheme& scheme) {
  if (!is_integer(scheme.format)) return std::string(name_of(scheme.format));
  return concat(name_of(scheme.format), "_g", scheme.group_size, "_", name_of(scheme.scale_dtype),
                scheme.has_zero_points ? "_zeros" : "", scheme.is_reordered ? "_reordered" : "");
}

Parts scrambled_parts(const Shape& shape) {
  Parts parts(shape);
  const Quantization format = shape.scheme.format;
  auto next = [state = std::uint64_t{1}]() mutable {
    state = state * 6364136223846793005U + 1442695040888963407U;
    return static_cast<std::uint32_t>(state >> 32);
  };
  const auto next_code = [&](bool is_e4m3, int bits) {
    const unsigned code = next() >> (32 - bits);
    return static_cast<std::uint8_t>(is_e4m3 && code % 128 == 127 ? code - 1 : code);
  };
  // Either sign, and a magnitude from 2^-7 to 2.
  const auto next_f32 = [&] { return (next() & 0x83FFFFFF) | 0x3C000000; };
  for (std::uint8_t& code : parts.codes) code = next_code(is_fp8(format), code_bits(format));
  for (std::uint8_t& zero : parts.zero_points) zero = next_code(false, code_bits(format));
  for (float& scale : parts.global_scales) scale = std::bit_cast<float>(next_f32());
  const DType dtype = parts.scale_dtype;
  for (std::int64_t i = 0; i < std::ssize(parts.scales) / size_of(dtype); ++i) {
    parts.set_scale_bits(i, format == mxfp4   ? 120 + next() % 8
                            : format == nvfp4 ? next_code(true, 8)
                            : dtype == f16    ? (next() & 0x9FFF) | 0x2000
                                              : next_f32() >> (32 - bits_of(dtype)));
  }
  for (std::int32_t& group : parts.groups) {
    group = static_cast<std::int32_t>(next() % parts.group_count);
  }
  return parts;
}

Book::Book(const Parts& parts) {
  const Shape& shape = parts.shape;
  const Scheme& scheme = shape.scheme;
  const std::int64_t experts = shape.experts.value_or(1), slots = slots_of(scheme);
  const std::int64_t cell = 64 / std::max<std::int64_t>(slots, 1);
  std::vector<std::vector<std::int32_t>> orders;
  std::int64_t stored_cols = shape.cols;
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    orders.push_back(order_of(parts, expert, cell));
    stored_cols = std::max(stored_cols, std::ssize(orders.back()));
  }
  const std::int64_t strips = ceil_div(shape.rows, 16), depth = ceil_div(stored_cols, 64);
  const std::int64_t cells = ceil_div(stored_cols, cell), lists = scheme.is_reordered ? experts : 0;
  filler_cols = stored_cols - shape.cols;
  brick_bytes = 128 * code_bits(scheme.format) + (scheme.has_zero_points ? 16 * slots : 0) +
                (scheme.format == fp8_block ? 16 : 16 * slots * size_of(parts.scale_dtype));
  row_scales = round_up(128 + experts * strips * depth * brick_bytes, 128);
  order = row_scales + experts * strips * 128;
  groups = round_up(order + lists * stored_cols * 4, 128);
  checksums = round_up(groups + lists * cells * 4, 128);
  bytes.resize(checksums + ceil_div(checksums - 128, 16384) * 8);

  put_header(bytes, parts, filler_cols);
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    std::vector<std::int32_t>& columns = orders[expert];
    columns.resize(depth * 64, -1);
    for (std::int64_t r = 0; r < strips * 16; ++r) {
      const std::int64_t row = r < shape.rows ? expert * shape.rows + r : -1;
      for (std::int64_t b = 0; b < depth; ++b) {
        put_row(bytes, 128 + ((expert * strips + r / 16) * depth + b) * brick_bytes, parts, row,
                static_cast<int>(r % 16), &columns[b * 64]);
      }
      put(bytes, row_scales + (expert * strips * 16 + r) * 8, row_scales_of(parts, row));
    }
    for (std::int64_t col = 0; lists > 0 && col < stored_cols; ++col) {
      put(bytes, order + (expert * stored_cols + col) * 4, columns[col]);
      if (col % cell != 0) continue;
      put(bytes, groups + (expert * cells + col / cell) * 4,
          columns[col] < 0 ? -1 : parts.groups[expert * shape.cols + columns[col]]);
    }
  }
  reseal();
}

void Book::reseal() {
  put(bytes, 64, checksum_of(bytes, 0, 64));
  for (std::int64_t start = 128, page = 0; start < checksums; start += 16384, ++page) {
    put(bytes, checksums + page * 8, checksum_of(bytes, start, std::min(start + 16384, checksums)));
  }
}

}  // namespace tilewright::test::packing
