#include "bench/operands.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <tuple>

#include "api/internal.hpp"
#include "bench/cuda.hpp"
#include "bench/output_check.hpp"

namespace tilewright::cli {
namespace {

// Of fp8's A and B. Neither is 1, so that a contender that ignores one is wrong.
struct alignas(16) Scale {  // cuBLASLt asks for this alignment.
  float value;
};
constexpr std::array<Scale, 2> scales{{{0.5F}, {0.75F}}};

// A product that waits for arithmetic gains nothing from hits in the L2, and a longer rotation
// would only lengthen its graphs.
double rotation_bytes(const Product& product) {
  constexpr double balance =
      600;  // The operations of an H100's tensor cores for each element read.
  const auto elements = static_cast<double>(product.inputs() + product.outputs());
  return product.flops() > balance * elements ? 300e6 : streamed_rotation_bytes;
}

std::size_t bytes_of(std::int64_t elements, DType dtype) {
  return static_cast<std::size_t>(elements * size_of(dtype));
}

// Of the dense operand that is `side` by K.
std::size_t input_bytes(const Product& product, std::int64_t side) {
  return bytes_of(product.batch * side * product.k, product.dtype);
}

// How many copies calls rotate through, if B has this size.
int copies_for(const Product& product, std::size_t b_bytes, Device device) {
  if (b_bytes == 0) return 0;
  if (device == host) return 1;
  const auto inputs = static_cast<double>(input_bytes(product, product.m) + b_bytes);
  return copies_to_fill(rotation_bytes(product), inputs);
}

struct Extent {
  std::size_t bytes;
  int copies;

  [[nodiscard]] double total() const { return static_cast<double>(bytes) * copies; }
  [[nodiscard]] Replicas allocate(Allocator& memory) const { return {memory, bytes, copies}; }
};

Extent b_extent(const Product& product, Device device) {
  const std::size_t bytes = input_bytes(product, product.n);
  return {bytes, copies_for(product, bytes, device)};
}

Extent packed_extent(const Product& product, Device device) {
  return {product.packed_bytes(), copies_for(product, product.packed_bytes(), device)};
}

Extent a_extent(const Product& product, Device device) {
  return {input_bytes(product, product.m),
          std::max(b_extent(product, device).copies, packed_extent(product, device).copies)};
}

std::size_t output_bytes(const Product& product) {
  return bytes_of(product.outputs(), product.output_dtype());
}

std::size_t reference_bytes(const Product& product) {
  return static_cast<std::size_t>(product.outputs()) * sizeof(Expected);
}

Matrix dense(const void* data, DType dtype, char layout, std::int64_t batch, std::int64_t rows,
             std::int64_t cols) {
  return (layout == 'r' ? row_major : col_major)(data, dtype, rows, cols)
      .batched(batch, rows * cols);
}

}  // namespace

double Operands::bytes_needed(const Product& product, Device device) {
  std::size_t bytes = output_bytes(product) + reference_bytes(product);
  // The host's reference works on widened inputs.
  if (device == host) bytes += bytes_of(product.inputs(), f32);
  // cuSPARSELt keeps packed copies of its own.
  const double packed = packed_extent(product, device).total() * (device == host ? 1 : 2);
  return static_cast<double>(bytes) + a_extent(product, device).total() +
         b_extent(product, device).total() + packed;
}

Operands::Operands(const Product& product, Allocator& memory)
    : product_(product),
      device_(memory.device()),
      kernels_(kernels_for(device_)),
      a_(a_extent(product, device_).allocate(memory)),
      b_(b_extent(product, device_).allocate(memory)),
      packed_(packed_extent(product, device_).allocate(memory)),
      bias_(memory.take(product.bias ? bytes_of(product.n, product.output_dtype()) : 0)),
      d_(memory.take(output_bytes(product))),
      scales_(memory.take(sizeof scales)),
      expected_(memory.take(reference_bytes(product))) {
  make_inputs();
  make_reference();
  if (device_ != host) synchronize();  // From here on the inputs are constant.
}

void Operands::make_inputs() const {
  const Product& p = product_;
  kernels_.fill_normal(a_[0].data(), p.dtype, p.batch * p.m * p.k, 1);
  kernels_.fill_normal(b_[0].data(), p.dtype, p.batch * p.n * p.k, 2);
  if (p.bias) kernels_.fill_normal(bias_.data(), p.output_dtype(), p.n, 3);
  scales_.write(scales.data());
  if (p.sparse) {
    const Matrix weight = b(0).transposed();
    sparse::prune(weight, weight, stream_of(device_));
    std::ignore = sparse::pack(weight, packed_[0], stream_of(device_));
  }
  for (const Replicas* input : {&a_, &b_, &packed_}) input->copy_first();
}

void Operands::make_reference() const {
  kernels_.reference(a(0), b(0).transposed(), total_scale(), expected());
  if (!product_.has_epilogue()) return;
  kernels_.finish({bias().value_or(Vector{}), product_.activation}, expected(), product_.outputs());
}

Matrix Operands::a(int copy) const {
  const Product& p = product_;
  return dense(a_[copy].data(), p.dtype, p.layout[0], p.batch, p.m, p.k).on(device_);
}

Matrix Operands::b(int copy) const {
  const Product& p = product_;
  return dense(b_[copy].data(), p.dtype, p.layout[1], p.batch, p.k, p.n).on(device_);
}

sparse::Weight Operands::packed(int copy) const {
  return {packed_[copy].data(), product_.dtype, product_.n, product_.k, device_};
}

Matrix Operands::d() const {
  const Product& p = product_;
  return dense(d_.data(), p.output_dtype(), 'r', p.batch, p.m, p.n).on(device_);
}

std::optional<Vector> Operands::scale(std::size_t which) const {
  if (product_.dtype != e4m3) return std::nullopt;
  return vector_of(scales_.data() + (which * sizeof(Scale)), f32, 1).on(device_);
}

float Operands::total_scale() const { return scale_a() ? scales[0].value * scales[1].value : 1; }

std::optional<Vector> Operands::bias() const {
  if (!product_.bias) return std::nullopt;
  return vector_of(bias_.data(), product_.output_dtype(), product_.n).on(device_);
}

Expected* Operands::expected() const { return expected_.as<Expected>(); }

Check Operands::check(const Tolerance& tolerance) const {
  return output_check("D", d(), d_, expected_, tolerance);
}

}  // namespace tilewright::cli
