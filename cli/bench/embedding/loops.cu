#include "bench/embedding/loops.hpp"

#include <algorithm>
#include <cmath>

#include "bench/timing/loop.cuh"

namespace tilewright::cli {
namespace {

// A rank from 1 to `count`, by Devroye's rejection method.
__host__ __device__ std::uint64_t zipf_rank(std::uint64_t bits, std::uint64_t count) {
  constexpr double exponent = 1.15;
  const double first_ratio = exp2(exponent - 1);
  for (;; bits = random_bits(0, bits)) {
    const double u = static_cast<double>((bits >> 32U) + 1) * 0x1p-32;
    const double v = static_cast<double>(bits & 0xFFFFFFFFU) * 0x1p-32;
    const double rank = floor(pow(u, -1 / (exponent - 1)));
    if (rank > static_cast<double>(count)) continue;
    const double ratio = pow(1 + (1 / rank), exponent - 1);
    if (v * rank * (ratio - 1) / (first_ratio - 1) <= ratio / first_ratio) {
      return static_cast<std::uint64_t>(rank);
    }
  }
}

// It shares no code with the library, whose reading of the formats it checks.
__host__ __device__ void add_element(Expected& sum, const embedding::Table& table,
                                     const std::uint8_t* row, std::int64_t column) {
  const auto add_code = [&](int code, const void* scale_and_bias, DType dtype) {
    sum.add(code, load_element(scale_and_bias, dtype, 0));
    sum.add(1, load_element(scale_and_bias, dtype, 1));
  };
  const auto nibble = [&](const std::uint8_t* codes) {
    return (codes[column / 2] >> (column % 2 * 4)) & 0xF;
  };
  using Format = embedding::Format;
  switch (table.format) {
    case Format::f32:
      sum.add(1, load_element(row, f32, column));
      break;
    case Format::f16:
      sum.add(1, load_element(row, f16, column));
      break;
    case Format::bf16:
      sum.add(1, load_element(row, bf16, column));
      break;
    case Format::fbgemm_int8:
      add_code(row[4 + column], row, f16);
      break;
    case Format::fbgemm_int4:
      add_code(nibble(row + 4), row, f16);
      break;
    case Format::torch_int8:
      add_code(row[column], row + table.dim, f32);
      break;
    case Format::torch_int4:
      add_code(nibble(row), row + (table.dim / 2), f16);
      break;
  }
}

// On the host these loops are too short to be worth a thread.
template <class Loop>
void run_short_loop(Device device, const Loop& loop) {
  if (device == host) {
    for (std::int64_t i = 0; i < loop.size(); ++i) loop(i);
  } else {
    launch_loop(loop);
  }
}

}  // namespace

__host__ __device__ void IndexDraw::operator()(std::int64_t i) const {
  constexpr std::uint64_t prime = 2654435761;  // Above any row count, so it permutes the rows.
  std::uint64_t row = random_bits(4, (draw << 32U) + static_cast<std::uint64_t>(i));
  if (is_zipf) row = (zipf_rank(row, rows) * prime) + (random_bits(5, draw) % rows);
  row %= rows;
  indices[i] = static_cast<std::int32_t>(row);
  stacked[i] = static_cast<std::uint32_t>(first_row + row);
}

__host__ __device__ void ExactPooling::operator()(std::int64_t i) const {
  const std::int64_t sample = i / table.dim;
  const std::int64_t column = i % table.dim;
  Expected sum;
  for (std::int64_t at = sample * bag; at < (sample + 1) * bag; ++at) {
    const std::int64_t start = indices[at] * table.row_stride_bytes;
    add_element(sum, table, static_cast<const std::uint8_t*>(table.data) + start, column);
  }
  expected[(sample * expected_stride) + column] = sum;
}

__host__ __device__ void Gather::operator()(std::int64_t i) const {
  const auto step = static_cast<unsigned>(i);
  const auto first = static_cast<int>((step / lanes * lanes * loads) + (step % lanes));
  std::uint64_t places[loads];
  for (int load = 0; load < loads; ++load) {
    // The last steps repeat a vector, as a branch would keep the loads apart.
    const int vector = std::min(first + (load * lanes), vectors - 1);
    const std::uint64_t start = std::uint64_t{rows[vector / vectors_a_row]} * row_bytes;
    places[load] = (start / sizeof(uint4)) + (vector % vectors_a_row);
  }
  uint4 values[loads];
  for (int load = 0; load < loads; ++load) values[load] = tables[places[load]];
  std::uint32_t folded = 0;
  for (const uint4& value : values) folded ^= value.x ^ value.y ^ value.z ^ value.w;
  if (folded == 0x9E3779B9U) *sink = folded;  // Hardly ever, but the compiler cannot know.
}

void IndexDraw::run(Device device) const { run_short_loop(device, *this); }
void ExactPooling::run(Device device) const { run_short_loop(device, *this); }
void Gather::run(Device device) const { run_short_loop(device, *this); }

}  // namespace tilewright::cli
