// The passes that visit every code. An item is a lane's share of a brick, whose words it owns.
#pragma once

#include <algorithm>
#include <cstdint>

#include "formats/quantized/row.hpp"

namespace tilewright::quantized {

/// A lane's four codes of one row for one instruction. They share a group, and a word of the brick.
class Quad {
 public:
  static constexpr int size = 4;

  [[nodiscard]] static constexpr int offset(int i) { return i / 2 * 8 + i % 2; }

  __host__ __device__ Quad(const Row& row, std::int64_t col) : brick_(row.job.brick) {
    const unsigned bit =
        brick_.code_index(row.in_brick(), Row::in_brick(col)) * code_bits(brick_.format);
    word_ = reinterpret_cast<std::uint32_t*>(row.brick(col)) + bit / 32;
    shift_ = bit % 32;
  }

  [[nodiscard]] constexpr unsigned code(int i) const {
    return *word_ >> shift_ >> place(i) & largest_code(brick_.format);
  }

  /// Its bits must still be clear.
  __host__ __device__ void write(auto code_of) const {
    std::uint32_t codes = 0;
    for (int i = 0; i < size; ++i) codes |= code_of(i) << place(i);
    *word_ |= codes << shift_;
  }

 private:
  [[nodiscard]] constexpr int place(int i) const {
    return brick_.code_index(0, offset(i)) * code_bits(brick_.format);
  }

  Brick brick_;
  std::uint32_t* word_;
  unsigned shift_;
};

/// The caller's input is checked before it has an order, so here a quad's columns are its own.
__host__ __device__ inline Fault::Rank check_quad(Pass pass, const Row& row, std::int64_t col) {
  const Job& job = row.job;
  for (int i = 0; i < Quad::size; ++i) {
    const std::int64_t column = col + Quad::offset(i);
    if (row.is_padding() || column >= job.shape.cols) break;
    if (pass == Pass::check_codes) {
      if (!is_valid_code(job.brick.format, job.parts.codes[row.code_index(column)]))
        return row.fault(Fault::Kind::code, column);
    } else if (const float size = fabsf(row.weight(column)); !(size <= largest_weight(job.brick))) {
      return row.fault(size <= largest_float ? Fault::Kind::too_large : Fault::Kind::not_finite,
                       column);
    }
  }
  return Fault::none;
}

__host__ __device__ inline Fault::Rank run_quad(Pass pass, const Row& row, std::int64_t col) {
  if (pass == Pass::check_weight || pass == Pass::check_codes) return check_quad(pass, row, col);
  const Job& job = row.job;
  const Quad quad(row, col);
  const Group group = row.group(col);
  const unsigned zero = zero_code(job.brick, group);
  const auto column_of = [&](int i) { return row.column_at(col + Quad::offset(i)); };

  if (pass == Pass::pack_codes) {
    quad.write([&](int i) {
      const std::int64_t column = column_of(i);
      return column < 0 ? zero : job.parts.codes[row.code_index(column)];
    });
  } else if (pass == Pass::unpack_codes) {
    for (int i = 0; i < Quad::size; ++i) {
      if (const std::int64_t column = column_of(i); column >= 0)
        write_bits(job.parts.codes, e4m3, row.code_index(column), quad.code(i));
    }
  } else if (pass == Pass::verify_codes) {
    for (int i = 0; i < Quad::size; ++i) {
      if (!is_valid_code(job.brick.format, quad.code(i)))
        return row.fault(Fault::Kind::stored_code, col + Quad::offset(i));
      if (column_of(i) < 0 && quad.code(i) != zero)
        return row.fault(Fault::Kind::padding, col + Quad::offset(i));
    }
  } else {
    const Coder coder{job.brick.format, static_cast<int>(zero), scale_of(job.brick, group),
                      row.global_scale()};
    if (pass == Pass::round_codes) {
      quad.write([&](int i) {
        const std::int64_t column = column_of(i);
        return column < 0 ? zero : coder.encode(row.weight(column), job.shape.dtype);
      });
      return Fault::none;
    }
    for (int i = 0; i < Quad::size; ++i) {
      if (const std::int64_t column = column_of(i); column >= 0)
        row.set_weight(column, coder.decode(quad.code(i)));
    }
  }
  return Fault::none;
}

__host__ __device__ inline Fault::Rank run_lane(Pass pass, const Job& job, std::int64_t item) {
  const BrickGrid& grid = job.layout.grid;
  const std::int64_t brick = item / brick_lanes, strip = brick / grid.depth;
  const auto lane = static_cast<int>(item % brick_lanes);
  const std::int64_t expert = strip / grid.strips;
  const std::int64_t row = strip % grid.strips * Brick::rows + lane / 4;
  const std::int64_t col = brick % grid.depth * Brick::cols + lane % 4 * 2;
  Fault::Rank first = Fault::none;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (unsigned i = 0; i < 8; ++i) {
    first = std::max(first, run_quad(pass, {job, expert, row + i / 4 * 8}, col + i % 4 * 16));
  }
  return first;
}

}  // namespace tilewright::quantized
