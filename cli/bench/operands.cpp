#include "bench/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "bench/cuda.hpp"
#include "core/dtype.hpp"

namespace tilewright::cli {
namespace {

constexpr double max_copies = 64;
constexpr std::int64_t copy_alignment = 256;  // Elements: no less than an allocation would give.

// Of fp8's A and B. Neither is 1, so that a contender that ignores one is wrong.
struct alignas(16) Scale {  // cuBLASLt asks for this alignment.
  float value;
};
constexpr std::array<Scale, 2> scales{{{0.5F}, {0.75F}}};

// A kernel that streams its weight leaves the L2 holding whatever it saw first, so the share of
// hits is the L2's size over this. At 300 MB that flatters a skinny product by up to 10%, but one
// that waits for arithmetic gains nothing, and a longer rotation would only lengthen its graphs.
double rotation_bytes(const Product& product) {
  constexpr double balance =
      600;  // The operations of an H100's tensor cores for each element read.
  const auto elements = static_cast<double>(product.inputs() + product.outputs());
  return product.flops() > balance * elements ? 300e6 : 1.5e9;
}

std::size_t bytes_of(std::int64_t elements, DType dtype) {
  return static_cast<std::size_t>(elements * size_of(dtype));
}

std::size_t bytes_of(const Copies& copies) {
  return bytes_of(copies.count * copies.stride, copies.dtype);
}

// Of the operand that is `side` by K.
Copies copies_of(const Product& product, std::int64_t side, Device device) {
  const auto inputs = static_cast<double>(bytes_of(product.inputs(), product.dtype));
  const double count = std::min(std::ceil(rotation_bytes(product) / inputs), max_copies);
  const std::int64_t size = product.batch * side * product.k;
  return {.dtype = product.dtype,
          .size = size,
          .stride = (size + copy_alignment - 1) / copy_alignment * copy_alignment,
          .count = device == host ? 1 : static_cast<int>(count)};
}

std::size_t output_bytes(const Product& product) {
  return bytes_of(product.outputs(), product.output_dtype());
}

std::size_t reference_bytes(const Product& product) {
  return static_cast<std::size_t>(product.outputs()) * sizeof(Expected);
}

const std::byte* start_of(const Buffer& buffer, const Copies& copies, int copy) {
  return buffer.data() + bytes_of(copy * copies.stride, copies.dtype);
}

Matrix dense(const void* data, DType dtype, char layout, std::int64_t batch, std::int64_t rows,
             std::int64_t cols) {
  return (layout == 'r' ? row_major : col_major)(data, dtype, rows, cols)
      .batched(batch, rows * cols);
}

std::string position(const Product& product, std::int64_t index) {
  const std::int64_t row = index / product.n;
  const std::string batch = product.batch == 1 ? "" : fmt::format("{},", row / product.m);
  return fmt::format("D[{}{},{}]", batch, row % product.m, index % product.n);
}

}  // namespace

double Operands::bytes_needed(const Product& product, Device device) {
  std::size_t bytes = bytes_of(copies_of(product, product.m, device)) +
                      bytes_of(copies_of(product, product.n, device)) + output_bytes(product) +
                      reference_bytes(product);
  // The host's reference works on widened inputs.
  if (device == host) bytes += bytes_of(product.inputs(), f32);
  return static_cast<double>(bytes);
}

Operands::Operands(const Product& product, Device device)
    : product_(product),
      device_(device),
      kernels_(device == host ? host_kernels() : gpu_kernels()),
      a_copies_(copies_of(product, product.m, device)),
      b_copies_(copies_of(product, product.n, device)),
      a_(device, bytes_of(a_copies_)),
      b_(device, bytes_of(b_copies_)),
      d_(device, output_bytes(product)),
      scales_(device, sizeof scales),
      expected_(device, reference_bytes(product)) {
  kernels_.fill_normal(a_.data(), a_copies_, 1);
  kernels_.fill_normal(b_.data(), b_copies_, 2);
  scales_.write(scales.data());
  const double factor = scale_a() ? scales[0].value * scales[1].value : 1;
  kernels_.reference(a(0), b(0).transposed(), factor, expected());
  if (device != host) synchronize();  // From here on the inputs are constant.
}

Matrix Operands::a(int copy) const {
  const Product& p = product_;
  return dense(start_of(a_, a_copies_, copy), p.dtype, p.layout[0], p.batch, p.m, p.k).on(device_);
}

Matrix Operands::b(int copy) const {
  const Product& p = product_;
  return dense(start_of(b_, b_copies_, copy), p.dtype, p.layout[1], p.batch, p.k, p.n).on(device_);
}

Matrix Operands::d() const {
  const Product& p = product_;
  return dense(d_.data(), p.output_dtype(), 'r', p.batch, p.m, p.n).on(device_);
}

std::optional<Vector> Operands::scale(std::size_t which) const {
  if (product_.dtype != e4m3) return std::nullopt;
  return vector(scales_.data() + (which * sizeof(Scale)), f32, 1).on(device_);
}

Expected* Operands::expected() const { return reinterpret_cast<Expected*>(expected_.data()); }

void Operands::verify(const std::function<void()>& work, const Tolerance& tolerance) const {
  d_.fill_with_nan();
  work();
  const Mismatches wrong = kernels_.compare(d(), expected(), tolerance);
  if (wrong.count == 0) return;

  const auto first = static_cast<std::int64_t>(wrong.first);
  Expected right;
  expected_.read(wrong.first * sizeof right, &right, sizeof right);
  alignas(float) std::array<std::byte, sizeof(float)> element{};
  const DType dtype = product_.output_dtype();
  d_.read(bytes_of(first, dtype), element.data(), bytes_of(1, dtype));
  throw std::runtime_error(fmt::format("wrong result in {} of {} elements; {} is {:g}, not {:g}",
                                       wrong.count, product_.outputs(), position(product_, first),
                                       load_element(element.data(), dtype, 0), right.value));
}

}  // namespace tilewright::cli
