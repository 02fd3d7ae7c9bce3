#include "bench/operands.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <stdexcept>

#include "bench/cuda.hpp"
#include "core/dtype.hpp"

namespace tilewright::cli {
namespace {

// A kernel that streams its weight leaves the L2 holding whatever it saw first, so the share of
// hits is the L2's size over this. At 300 MB that flatters a skinny product by up to 10%.
constexpr double rotation_bytes = 1.5e9;
constexpr double max_copies = 64;
constexpr std::int64_t copy_alignment = 256;  // Elements: no less than an allocation would give.

// The largest relative error of rounding to nearest.
double unit_roundoff(DType dtype) {
  if (dtype == f32) return 0x1p-24;
  return dtype == f16 ? 0x1p-11 : 0x1p-8;
}

std::size_t bytes_of(std::int64_t elements, DType dtype) {
  return static_cast<std::size_t>(elements * size_of(dtype));
}

std::size_t bytes_of(const Copies& copies) {
  return bytes_of(copies.count * copies.stride, copies.dtype);
}

// Of the operand that is `side` by K.
Copies copies_of(const Product& product, std::int64_t side, Device device) {
  const auto inputs = bytes_of((product.m + product.n) * product.k, product.dtype);
  const double count =
      std::min(std::ceil(rotation_bytes / static_cast<double>(inputs)), max_copies);
  const std::int64_t size = side * product.k;
  return {.dtype = product.dtype,
          .size = size,
          .stride = (size + copy_alignment - 1) / copy_alignment * copy_alignment,
          .count = device == host ? 1 : static_cast<int>(count)};
}

std::size_t reference_bytes(const Product& product) {
  return static_cast<std::size_t>(product.m * product.n) * sizeof(Expected);
}

Matrix view(const Buffer& buffer, const Copies& copies, int copy, char layout, std::int64_t rows) {
  const std::byte* data = buffer.data() + bytes_of(copy * copies.stride, copies.dtype);
  return (layout == 'r' ? row_major : col_major)(data, copies.dtype, rows, copies.size / rows);
}

}  // namespace

Tolerance tolerance_for(const Product& product, const Hints& hints) {
  // Each of K additions errs by at most two roundoffs of a partial sum, since tensor cores
  // truncate. With random signs a partial sum is within a few times magnitude / sqrt(K).
  double summing = 8 * std::sqrt(static_cast<double>(product.k)) * unit_roundoff(hints.accumulate);
  if (hints.tf32 && product.dtype == f32) summing += 0x1p-9;  // Both factors cut to 11 bits.
  const double rounding = unit_roundoff(product.dtype);
  Tolerance tolerance{.of_magnitude = summing * (1 + rounding), .of_value = rounding};
  if (product.dtype == f16) {
    tolerance.underflow = 0x1p-25;
    tolerance.overflow = 65504;
  }
  return tolerance;
}

Tolerance peer_tolerance_for(const Product& product, const Hints& hints) {
  Tolerance tolerance = tolerance_for(product, hints);
  tolerance.of_magnitude += 2 * unit_roundoff(product.dtype);
  return tolerance;
}

double Operands::bytes_needed(const Product& product, Device device) {
  std::size_t bytes = bytes_of(copies_of(product, product.m, device)) +
                      bytes_of(copies_of(product, product.n, device)) +
                      bytes_of(product.m * product.n, product.dtype) + reference_bytes(product);
  // The host's reference works on widened inputs.
  if (device == host) bytes += bytes_of((product.m + product.n) * product.k, f32);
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
      d_(device, bytes_of(product.m * product.n, product.dtype)),
      expected_(device, reference_bytes(product)) {
  kernels_.fill_normal(a_.data(), a_copies_, 1);
  kernels_.fill_normal(b_.data(), b_copies_, 2);
  kernels_.reference(a(0), b(0).transposed(), expected());
  if (device != host) synchronize();  // From here on the inputs are constant.
}

Matrix Operands::a(int copy) const {
  return view(a_, a_copies_, copy, product_.layout[0], product_.m).on(device_);
}

Matrix Operands::b(int copy) const {
  return view(b_, b_copies_, copy, product_.layout[1], product_.k).on(device_);
}

Matrix Operands::d() const {
  return row_major(d_.data(), product_.dtype, product_.m, product_.n).on(device_);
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
  d_.read(bytes_of(first, product_.dtype), element.data(), bytes_of(1, product_.dtype));
  throw std::runtime_error(
      fmt::format("wrong result in {} of {} elements; D[{},{}] is {:g}, not {:g}", wrong.count,
                  product_.m * product_.n, first / product_.n, first % product_.n,
                  load_element(element.data(), product_.dtype, 0), right.value));
}

}  // namespace tilewright::cli
