#include "bench/embedding/operands.hpp"

#include <algorithm>
#include <numeric>

#include "api/internal.hpp"
#include "bench/embedding/loops.hpp"

namespace tilewright::cli {
namespace {

constexpr std::int64_t vector_bytes = sizeof(uint4);

// The sizes of a workload's buffers.
struct Sizes {
  Sizes(const Workload& w, Device device)
      : rows((w.rows() * w.row_bytes()) + vector_bytes),  // The gather reads whole vectors.
        unquantized(w.is_quantized() ? w.rows() * w.dim * size_of(f16) : 0),
        moments(w.optimizer ? w.rows() * sizeof(float) : 0),
        indices(w.indices() * sizeof(std::int32_t)),
        offsets(((w.tables() * w.samples) + 1) * sizeof(std::int32_t)),
        pooled(w.outputs() * size_of(w.dtype())),
        expected(w.optimizer ? 0 : w.outputs() * sizeof(Expected)),
        copies(device == host
                   ? 2
                   : std::max(2, copies_to_fill(streamed_rotation_bytes, w.gathered_bytes()))) {}

  std::size_t rows, unquantized, moments, indices, offsets, pooled, expected;
  int copies;
};

}  // namespace

std::size_t EmbeddingOperands::bytes_needed(const Workload& workload, Device device) {
  constexpr std::size_t padding = std::size_t{32} << 20;  // Each buffer starts on a page.
  const Sizes s(workload, device);
  return s.rows + s.unquantized + s.moments + (2 * s.copies * s.indices) + s.offsets + s.pooled +
         s.expected + padding;
}

EmbeddingOperands::EmbeddingOperands(const Workload& workload, Allocator& memory)
    : workload_(workload), device_(memory.device()) {
  const Sizes sizes(workload, device_);
  rows_ = memory.take(sizes.rows);
  moments_ = memory.take(sizes.moments);
  indices_ = {memory, sizes.indices, sizes.copies};
  stacked_ = {memory, sizes.indices, sizes.copies};
  offsets_ = memory.take(sizes.offsets);
  pooled_ = memory.take(sizes.pooled);
  expected_ = memory.take(sizes.expected);
  sink_ = memory.take(sizeof(std::uint32_t));
  const Buffer unquantized = memory.take(sizes.unquantized);

  lay_out_tables();
  fill_tables(unquantized);
  make_bags();
  if (workload.optimizer) {
    fill_normal(device_, pooled_.data(), workload.dtype(), workload.outputs(), 2);
  } else {
    make_reference();
  }
  synchronize(device_);
}

void EmbeddingOperands::lay_out_tables() {
  const Workload& w = workload_;
  Start start;
  for (const Feature& feature : w.features) {
    starts_.push_back(start);
    tables_.push_back({.data = rows_.data() + (start.row * w.row_bytes()),
                       .format = w.format,
                       .rows = feature.rows,
                       .dim = w.dim,
                       .row_stride_bytes = w.row_bytes(),
                       .device = device_,
                       .moments = w.optimizer ? moments_.as<float>() + start.row : nullptr});
    start.row += feature.rows;
    start.index += w.samples * feature.bag;
  }
}

void EmbeddingOperands::fill_tables(const Buffer& unquantized) const {
  const Workload& w = workload_;
  moments_.fill(0);
  if (!w.is_quantized()) {
    fill_normal(device_, rows_.data(), w.dtype(), w.rows() * w.dim, 1);
    return;
  }
  fill_normal(device_, unquantized.data(), f16, w.rows() * w.dim, 1);
  embedding::Table all = tables_.front();
  all.rows = w.rows();
  embedding::quantize(row_major(unquantized.data(), f16, w.rows(), w.dim).on(device_), all,
                      stream_of(device_));
}

void EmbeddingOperands::make_bags() const {
  const Workload& w = workload_;
  std::vector<std::int32_t> offsets{0};
  for (const Feature& feature : w.features) {
    for (std::int64_t i = 0; i < w.samples; ++i) offsets.push_back(offsets.back() + feature.bag);
  }
  offsets_.write(offsets.data());

  std::uint64_t draw = 0;
  for (int copy = 0; copy < copies(); ++copy) {
    for (std::size_t f = 0; f < tables_.size(); ++f) {
      IndexDraw{.indices = indices(copy, f),
                .stacked = stacked(copy) + starts_[f].index,
                .count = w.samples * w.features[f].bag,
                .first_row = static_cast<std::uint64_t>(starts_[f].row),
                .rows = static_cast<std::uint64_t>(w.features[f].rows),
                .is_zipf = w.is_zipf,
                .draw = draw++}
          .run(device_);
    }
  }
}

void EmbeddingOperands::make_reference() const {
  const Workload& w = workload_;
  for (std::size_t f = 0; f < tables_.size(); ++f) {
    ExactPooling{.table = tables_[f],
                 .indices = indices(copies() - 1, f),
                 .samples = w.samples,
                 .bag = w.features[f].bag,
                 .expected = expected_.as<Expected>() + (f * w.dim),
                 .expected_stride = w.tables() * w.dim}
        .run(device_);
  }
}

std::int32_t* EmbeddingOperands::indices(int copy, std::size_t feature) const {
  return reinterpret_cast<std::int32_t*>(indices_[copy].data()) + starts_[feature].index;
}

std::uint32_t* EmbeddingOperands::stacked(int copy) const {
  return reinterpret_cast<std::uint32_t*>(stacked_[copy].data());
}

embedding::Bags EmbeddingOperands::bags(int copy) const {
  const std::int64_t bags = workload_.tables() * workload_.samples;
  return {.indices = embedding::integers(indices(copy, 0), workload_.indices()).on(device_),
          .offsets = embedding::integers(offsets_.as<std::int32_t>(), bags + 1).on(device_)};
}

Matrix EmbeddingOperands::pooled() const {
  const Workload& w = workload_;
  return row_major(pooled_.data(), w.dtype(), w.samples, w.tables() * w.dim).on(device_);
}

Check EmbeddingOperands::lookup_check() const {
  const int terms = workload_.longest_bag() * (workload_.is_quantized() ? 2 : 1);
  return output_check("output", pooled(), pooled_, expected_,
                      rounded_once(f32_accumulation_error(terms), workload_.dtype()));
}

void EmbeddingOperands::gather(int copy) const {
  const std::int64_t bytes = workload_.row_bytes();
  const std::int64_t worst_shift = vector_bytes - std::gcd(bytes, vector_bytes);
  const auto vectors_a_row = static_cast<int>(ceil_div(worst_shift + bytes, vector_bytes));
  Gather{.tables = rows_.as<uint4>(),
         .rows = stacked(copy),
         .row_bytes = static_cast<std::uint32_t>(bytes),
         .vectors_a_row = Divisor(vectors_a_row),
         .vectors = static_cast<int>(workload_.indices()) * vectors_a_row,
         .sink = sink_.as<std::uint32_t>()}
      .run(device_);
}

Buffer EmbeddingOperands::row(std::size_t feature, std::int64_t index) const {
  return rows_.part((starts_[feature].row + index) * workload_.row_bytes(), workload_.row_bytes());
}

Buffer EmbeddingOperands::moment(std::size_t feature, std::int64_t index) const {
  return moments_.part((starts_[feature].row + index) * sizeof(float), sizeof(float));
}

Buffer EmbeddingOperands::last_indices(std::size_t feature) const {
  const std::int64_t count = workload_.samples * workload_.features[feature].bag;
  return indices_.buffer(copies() - 1)
      .part(starts_[feature].index * sizeof(std::int32_t), count * sizeof(std::int32_t));
}

}  // namespace tilewright::cli
