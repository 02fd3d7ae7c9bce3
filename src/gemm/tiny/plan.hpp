// How a block's group of tiny matrices lies in shared memory, and how it gets there and back:
//
//   | A | B | accumulators in f32 |
//
// Canonical form stacks a batch that shares B into one tall product. Here that becomes a batch
// again, of matrices with `max_side` rows, but for the last.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "core/chunk.hpp"
#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "core/problem.hpp"

namespace tilewright::tiny {

inline constexpr int max_side = 64;

/// The side of a warp's tile on the tensor cores, and of a thread's on the ordinary ones.
inline constexpr int warp_tile = 16;
inline constexpr int thread_tile = 4;

/// How a group moves between global and shared memory.
enum class Transfer : std::uint8_t {
  lines,     ///< Its rows or columns are aligned. They move in vectors, and gain some padding.
  run,       ///< It is nearly contiguous, so the vectors that cover it move, whatever they cut.
  elements,  ///< Anything else.
};

/// An operand as a batch of tiny matrices.
struct Batch {
  Batch(const Operand& given, std::int64_t matrices, std::int64_t height, std::int64_t width)
      : operand(given),
        count(static_cast<int>(matrices * ceil_div(height, max_side))),
        rows(static_cast<int>(std::min<std::int64_t>(height, max_side))),
        last_rows(static_cast<int>((height - 1) % max_side + 1)),
        cols(static_cast<int>(width)) {
    if (height > max_side) operand.batch_stride = max_side * operand.row_stride;
  }

  Operand operand;
  int count, rows, last_rows, cols;
};

/// Some neighbouring matrices of a batch.
struct Group {
  int first, count;
  bool is_last;
};

/// The copy in shared memory of an input whose columns run along K. Sizes are in bytes.
struct Image {
  Image(const Batch& batch, Major major)
      : data(static_cast<const std::byte*>(batch.operand.data)),
        batch_step(batch.operand.batch_stride * size_of(batch.operand.dtype)) {
    const auto& [input, count, rows, last_rows, k] = batch;
    const int size = size_of(input.dtype);
    const std::int64_t row_step = input.row_stride * size;
    const std::int64_t k_step = input.col_stride * size;
    const std::int64_t extent = (rows - 1) * row_step + (k - 1) * k_step + size;
    is_compact = std::min({batch_step, row_step, k_step}) >= 0 &&
                 std::max(extent, batch_step) <= rows * k * size * 5 / 4;
    if (major == Major::none && is_compact) {
      transfer = Transfer::run;
      span = static_cast<int>(extent);
      matrix_pitch = static_cast<int>(batch_step);
      row_pitch = static_cast<int>(row_step);
      k_pitch = static_cast<int>(k_step);
      last_span = span - (rows - last_rows) * row_pitch;
      return;
    }
    const bool is_aligned = major != Major::none;
    const bool along_k = is_aligned ? major == Major::k : std::abs(k_step) <= std::abs(row_step);
    transfer = is_aligned ? Transfer::lines : Transfer::elements;
    line_step = along_k ? row_step : k_step;
    piece_step = is_aligned ? chunk_bytes : along_k ? k_step : row_step;
    lines = Divisor(along_k ? rows : k);
    last_lines = along_k ? last_rows : k;
    line_bytes = (along_k ? k : rows) * size;
    last_line_bytes = (along_k ? k : last_rows) * size;
    pieces = Divisor(ceil_div(line_bytes, is_aligned ? chunk_bytes : size));
    line_pitch = (ceil_div(line_bytes, chunk_bytes) | 1) * chunk_bytes;  // Spreads over the banks.
    span = lines.value() * line_pitch;
    matrix_pitch = batch_step == 0 ? 0 : span;
    row_pitch = along_k ? line_pitch : size;
    k_pitch = along_k ? size : line_pitch;
  }

  /// What `count` matrices take, allowing for where a run starts in its first vector.
  [[nodiscard]] constexpr int bytes(int count) const {
    return round_up((count - 1) * matrix_pitch + span, chunk_bytes) + chunk_bytes;
  }

  /// Where a group has its first element.
  [[nodiscard]] __host__ __device__ int origin(const Group& group) const {
    const auto address = reinterpret_cast<std::uintptr_t>(data + group.first * batch_step);
    return transfer == Transfer::run ? static_cast<int>(address % chunk_bytes) : 0;
  }

  /// Calls `copy(place, source, bytes)` for one thread's share of a group's vectors, of which only
  /// the first `bytes` may be read.
  __host__ __device__ void for_each_vector(const Group& group, int thread, int threads,
                                           auto copy) const {
    if (transfer == Transfer::lines) {
      for_each_piece<chunk_bytes>(group, thread, threads, copy);
      return;
    }
    const std::byte* start = data + group.first * batch_step - origin(group);
    const int end =
        origin(group) + (group.count - 1) * matrix_pitch + (group.is_last ? last_span : span);
    for (int place = thread * chunk_bytes; place < end; place += threads * chunk_bytes) {
      copy(place, start + place, std::min(end - place, int{chunk_bytes}));
    }
  }

  /// The same for the vectors or elements, of `size`, that make up its lines.
  template <int size>
  __host__ __device__ void for_each_piece(const Group& group, int thread, int threads,
                                          auto copy) const {
    const int count = batch_step == 0 ? 1 : group.count;
    const int last = group.is_last ? group.count - 1 : count;
    const int total = count * lines.value() - (last < count ? lines.value() - last_lines : 0);
    for (int i = thread; i < total * pieces.value(); i += threads) {
      const int line = i / pieces;
      const int piece = i % pieces;
      const int matrix = line / lines;
      const int left = (matrix == last ? last_line_bytes : line_bytes) - piece * size;
      if (left <= 0) continue;
      copy(line * line_pitch + piece * size,
           data + (group.first + matrix) * batch_step + line % lines * line_step +
               piece * piece_step,
           std::min(left, size));
    }
  }

  Transfer transfer;
  bool is_compact;  ///< Its gaps are few enough to be read too.

  // In global memory.
  const std::byte* data;
  std::int64_t batch_step, line_step = 0, piece_step = 0;
  Divisor lines{1}, pieces{1};  ///< In a matrix, and in a line.
  int line_bytes = 0;

  // In shared memory.
  int span;  ///< From a matrix's first element to the end of its last.
  int matrix_pitch, line_pitch = 0;
  int row_pitch, k_pitch;

  int last_lines = 0, last_line_bytes = 0, last_span = 0;  ///< Of the batch's last matrix.
};

/// The accumulators' copy in shared memory, row after row.
struct Staging {
  /// Only the values of a plain epilogue leave in vectors.
  Staging(const Batch& batch, bool is_plain)
      : data(static_cast<std::byte*>(const_cast<void*>(batch.operand.data))),
        batch_step(batch.operand.batch_stride * size_of(batch.operand.dtype)),
        row_step(batch.operand.row_stride * size_of(batch.operand.dtype)),
        rows(batch.rows),
        last_rows(batch.last_rows),
        cols(batch.cols) {
    const Operand& d = batch.operand;
    const int vector = chunk_bytes / size_of(d.dtype);
    const bool has_rows = is_plain && (cols == 1 || d.col_stride == 1);
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(data) % chunk_bytes == 0 &&
                            cols % vector == 0 && (row_step | batch_step) % chunk_bytes == 0;
    const bool is_contiguous = (batch.rows == 1 || d.row_stride == cols) &&
                               (batch.count == 1 || d.batch_stride == batch.rows * cols);
    transfer = has_rows && is_aligned      ? Transfer::lines
               : has_rows && is_contiguous ? Transfer::run
                                           : Transfer::elements;
    pieces = Divisor(transfer == Transfer::lines ? cols / vector : cols);
    pitch = cols + (transfer != Transfer::run && cols % 8 == 0 ? 4 : 0);  // Spreads over the banks.
  }

  /// A run may start and end anywhere in a vector of up to 8 elements.
  [[nodiscard]] constexpr int bytes(int count) const {
    return (round_up(count * rows.value() * pitch, 8) + 8) * 4;
  }

  [[nodiscard]] constexpr int rows_of(const Group& group) const {
    return (group.count - 1) * rows.value() + (group.is_last ? last_rows : rows.value());
  }

  /// How many elements of a run's first vector are not the group's.
  [[nodiscard]] __host__ __device__ int lead(const Group& group, int size) const {
    const auto address = reinterpret_cast<std::uintptr_t>(data + group.first * batch_step);
    return transfer == Transfer::run ? static_cast<int>(address % chunk_bytes) / size : 0;
  }

  Transfer transfer;
  std::byte* data;
  std::int64_t batch_step, row_step;  ///< In bytes.
  Divisor rows;
  int last_rows, cols;
  Divisor pieces{1};  ///< The vectors or elements of a row.
  int pitch;          ///< In elements.
};

/// What decides the size of a group.
struct Budget {
  int room;         ///< In shared memory, for a group of more than one matrix.
  int least_bytes;  ///< A smaller group is not worth a block, unless an SM would have none.
  int sms, blocks_per_sm;
};

struct Plan {
  Plan(const Product& product, bool is_plain, const Budget& budget)
      : Plan(product.problem, product.operands, is_plain) {
    const int each = a.matrix_pitch + b.matrix_pitch + d.rows.value() * d.pitch * 4;
    constexpr int rounding =
        4 * chunk_bytes;  // The most that `bytes` adds to a multiple of `each`.
    const int fitting = 1 + std::max(budget.room - bytes(1) - rounding, 0) / each;
    // Each SM has its share of the batch cut into equal groups, which fill whole waves.
    const int share = ceil_div(batch, budget.sms);
    const int worthwhile = std::max(share / ceil_div(budget.least_bytes, each), 1);
    const int needed = ceil_div(share, fitting);
    const int groups = needed > budget.blocks_per_sm
                           ? round_up(needed, budget.blocks_per_sm)
                           : std::max(needed, std::min(worthwhile, budget.blocks_per_sm));
    group = Divisor(ceil_div(share, groups));
    b_offset = a.bytes(group.value());
    d_offset = b_offset + b.bytes(group.value());
  }

  [[nodiscard]] constexpr int blocks() const { return ceil_div(batch, group.value()); }
  [[nodiscard]] constexpr int shared_bytes() const { return bytes(group.value()); }

  [[nodiscard]] constexpr Group group_of(int block) const {
    const int first = block * group.value();
    return {first, std::min(group.value(), batch - first), batch - first <= group.value()};
  }

  Image a, b;
  Staging d;
  int b_offset = 0, d_offset = 0;  ///< In shared memory.
  int batch, k;
  bool is_tall;
  Divisor group{1};          ///< Matrices for each block.
  Divisor tiles_m, tiles_n;  ///< Of a warp or a thread, in one matrix.
  Divisor row_quads;

 private:
  Plan(const Problem& problem, const Operands& operands, bool is_plain)
      : a({operands.a, problem.batch, problem.m, problem.k}, problem.a.major),
        b({operands.b.transposed(), problem.batch, problem.n, problem.k}, problem.b.major),
        d({operands.d, problem.batch, problem.m, problem.n}, is_plain),
        batch(static_cast<int>(problem.batch * ceil_div(problem.m, max_side))),
        k(static_cast<int>(problem.k)),
        is_tall(problem.m > max_side),
        tiles_m(ceil_div(d.rows.value(), problem.dtype() == f32 ? thread_tile : warp_tile)),
        tiles_n(ceil_div(d.cols, problem.dtype() == f32 ? thread_tile : warp_tile)),
        row_quads(ceil_div(d.rows.value(), 4)) {}

  [[nodiscard]] constexpr int bytes(int count) const {
    return a.bytes(count) + b.bytes(count) + d.bytes(count);
  }
};

}  // namespace tilewright::tiny
