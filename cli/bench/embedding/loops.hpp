// The loops around an embedding's timings, as timing/loop.cuh takes them.
#pragma once

#include <cstdint>

#include "api/internal.hpp"
#include "bench/timing/data.hpp"
#include "tilewright/embedding.hpp"

namespace tilewright::cli {

/// Draws one feature's indices. Each `draw` has other indices, and other hot rows.
struct IndexDraw {
  std::int32_t* indices;
  std::uint32_t* stacked;  ///< The same rows, counted from the start of the first table.
  std::int64_t count;
  std::uint64_t first_row;
  std::uint64_t rows;
  bool is_zipf;
  std::uint64_t draw;

  [[nodiscard]] constexpr std::int64_t size() const { return count; }
  __host__ __device__ void operator()(std::int64_t i) const;
  void run(Device device) const;
};

/// Sums one feature's bags in float64.
struct ExactPooling {
  embedding::Table table;  ///< With its stride.
  const std::int32_t* indices;
  std::int64_t samples;
  int bag;
  Expected* expected;  ///< The feature's first column.
  std::int64_t expected_stride;

  [[nodiscard]] constexpr std::int64_t size() const { return samples * table.dim; }
  __host__ __device__ void operator()(std::int64_t i) const;
  void run(Device device) const;
};

/// Only reads rows, in the aligned vectors that cover them: what memory allows a lookup.
struct Gather {
  static constexpr int loads = 8;    ///< That a step has in flight.
  static constexpr int lanes = 256;  ///< So many steps in a row read neighbouring vectors.

  const uint4* tables;
  const std::uint32_t* rows;
  std::uint32_t row_bytes;
  Divisor vectors_a_row;
  int vectors;
  std::uint32_t* sink;

  [[nodiscard]] constexpr int size() const { return ceil_div(vectors, loads * lanes) * lanes; }
  __host__ __device__ void operator()(std::int64_t i) const;
  void run(Device device) const;
};

}  // namespace tilewright::cli
