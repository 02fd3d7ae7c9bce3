// The passes over a quantised weight. The host and a GPU run the same items. Those that write a
// stored weight find it cleared, so scales and zero points that no column has stay 0.
#pragma once

#include <algorithm>
#include <cstdint>

#include "formats/header.hpp"
#include "formats/quantized/code_passes.hpp"
#include "formats/quantized/row.hpp"

namespace tilewright::quantized {

[[nodiscard]] __host__ __device__ inline Extremes extremes_of(const Row& row, std::int64_t begin,
                                                              std::int64_t end, Extremes so_far) {
  for (std::int64_t column = begin; column < end; ++column) so_far.add(row.weight(column));
  return so_far;
}

__host__ __device__ inline void choose_scales(const Job& job, std::int64_t item) {
  const std::int64_t line = item / job.group_count, expert = line / job.scale_rows();
  const std::int64_t top = line % job.scale_rows() * job.group_height;
  const std::int64_t bottom = std::min(top + job.group_height, job.shape.rows);
  const std::int64_t begin = item % job.group_count * job.group_width;
  const std::int64_t end = std::min(begin + job.group_width, job.shape.cols);
  Extremes values;
  for (std::int64_t row = top; row < bottom; ++row) {
    values = extremes_of({job, expert, row}, begin, end, values);
  }
  const Group group = choose_group(job.brick, values, Row{job, expert, top}.global_scale());
  for (std::int64_t row = top; row < bottom; row += Brick::rows) {
    for (std::int64_t col = begin; col < end; col += cell_cols(job.brick)) {
      Row{job, expert, row}.set_group(col, group);
    }
  }
}

/// `measure_rows` has left each row's largest magnitude in place of its scale.
__host__ __device__ inline void choose_global_scales(const Job& job, std::int64_t expert) {
  RowScales* rows = &Row{job, expert, 0}.scales();
  Extremes values;
  for (std::int64_t row = 0; row < job.shape.rows; ++row) values.add(rows[row].scale);
  const float scale = choose_global_scale(values.high);
  for (std::int64_t row = 0; row < job.shape.rows; ++row) rows[row].scale = scale;
}

/// What a row must have beside its bricks, once its groups and any global scale are stored.
[[nodiscard]] __host__ __device__ inline RowScales row_scales_of(const Row& row) {
  const Job& job = row.job;
  if (row.is_padding() || job.shape.cols == 0) return {1, 1};
  Extremes scales;
  for (std::int64_t col = 0; col < job.layout.stored_cols; col += cell_cols(job.brick)) {
    scales.add(scale_of(job.brick, row.group(col)));
  }
  return {job.brick.groups == 0 ? scale_of(job.brick, row.group(0)) : row.global_scale(),
          headroom_of(job.brick, scales.magnitude())};
}

__host__ __device__ inline Fault::Rank check_scales(const Row& row) {
  const Job& job = row.job;
  if (row.is_padding() || row.index != row.leader().index || job.shape.cols == 0)
    return Fault::none;
  const float* global_scales = job.parts.global_scales;
  if (global_scales != nullptr && !is_valid_scale(job.brick, global_scales[row.row_index()]))
    return row.fault(Fault::Kind::global_scale);
  for (std::int64_t number = 0; number < job.group_count; ++number) {
    const Group group = row.given_group(number);
    if (!is_valid_scale(job.brick, scale_of(job.brick, group)))
      return row.fault(Fault::Kind::scale, number);
    if (!is_valid_code(job.brick.format, group.zero_point))
      return row.fault(Fault::Kind::zero_point, number);
  }
  return Fault::none;
}

/// Either way between the caller's arrays and the bricks.
__host__ __device__ inline void copy_scales(Pass pass, const Row& row) {
  const Job& job = row.job;
  const Codes& parts = job.parts;
  const bool packs = pass == Pass::pack_scales;
  if (row.is_padding() || (!packs && row.index != row.leader().index)) return;
  if (parts.global_scales != nullptr) {
    float& given = const_cast<float*>(parts.global_scales)[row.row_index()];
    (packs ? row.scales().scale : given) = packs ? given : row.scales().scale;
  }
  for (std::int64_t col = 0; col < job.layout.stored_cols; col += cell_cols(job.brick)) {
    const std::int64_t number = row.group_number(col);
    if (number < 0) break;
    if (packs) {
      row.set_group(col, row.given_group(number));
      continue;
    }
    const Group group = row.group(col);
    const std::int64_t at = row.scale_index(number);
    write_bits(parts.scales, job.brick.scale_dtype, at, group.scale_bits);
    if (job.brick.has_zero_points) write_bits(parts.zero_points, e4m3, at, group.zero_point);
  }
}

/// Whether each of an fp8 block's four copies of its scale in this brick is that of the block.
[[nodiscard]] __host__ __device__ inline bool has_scale_of_block(const Row& row, std::int64_t col) {
  const std::uint8_t* copies = row.brick(col) + row.job.brick.code_bytes();
  return read_bits(copies, f32, row.index % 4) == row.leader().group(col).scale_bits;
}

__host__ __device__ inline Fault::Rank verify_scales(const Row& row) {
  const Job& job = row.job;
  const Brick& brick = job.brick;
  const int cell = cell_cols(brick);
  for (std::int64_t col = 0; brick.groups > 0 && col < job.padded_cols(); col += cell) {
    const Group group = row.group(col);
    const std::int64_t number = row.leader().group_number(col);
    if (number < 0 && group != Group{}) return row.fault(Fault::Kind::padding, col);
    const bool follows = col > 0 && number == row.leader().group_number(col - cell);
    if (!is_valid_scale(brick, scale_of(brick, group)) ||
        !is_valid_code(brick.format, group.zero_point) ||
        (follows && group != row.group(col - cell)) ||
        (job.group_height > 1 && !has_scale_of_block(row, col))) {
      return row.fault(Fault::Kind::stored_scale, col);
    }
  }
  const RowScales stored = row.scales();
  const bool is_valid =
      is_valid_scale(brick, stored.scale) &&
      std::bit_cast<std::uint64_t>(stored) == std::bit_cast<std::uint64_t>(row_scales_of(row));
  return is_valid ? Fault::none : row.fault(Fault::Kind::row_scales);
}

__host__ __device__ inline Fault::Rank run_row(Pass pass, const Job& job, std::int64_t item) {
  const Row row{job, item / job.padded_rows(), item % job.padded_rows()};
  if (pass == Pass::check_scales) return check_scales(row);
  if (pass == Pass::verify_scales) return verify_scales(row);
  if (pass == Pass::close_rows) {
    row.scales() = row_scales_of(row);
  } else if (pass != Pass::measure_rows) {
    copy_scales(pass, row);
  } else if (!row.is_padding()) {
    row.scales().scale = extremes_of(row, 0, job.shape.cols, {}).magnitude();
  }
  return Fault::none;
}

__host__ __device__ inline Fault::Rank run_page(Pass pass, const Job& job, std::int64_t page) {
  const std::int64_t start = Layout::bricks + page * Layout::page_bytes;
  const auto* words = job.section<std::uint32_t>(start);
  const auto count = static_cast<std::uint32_t>(
      std::min(job.layout.checksums - start, std::int64_t{Layout::page_bytes}) / 4);
  std::uint64_t sum = 0;
  for (std::uint32_t i = 0; i < count; ++i) sum += checksum_term(i, words[i]);
  std::uint64_t& stored = job.section<std::uint64_t>(job.layout.checksums)[page];
  if (pass == Pass::sum_pages) stored = sum;
  return stored == sum ? Fault::none : Fault{Fault::Kind::checksum, page}.rank(job);
}

__host__ __device__ inline Fault::Rank run_item(Pass pass, const Job& job, std::int64_t item) {
  if (pass < Pass::measure_rows) return run_lane(pass, job, item);
  if (pass < Pass::choose_scales) return run_row(pass, job, item);
  if (pass >= Pass::sum_pages) return run_page(pass, job, item);
  if (pass == Pass::choose_scales) {
    choose_scales(job, item);
  } else {
    choose_global_scales(job, item);
  }
  return Fault::none;
}

}  // namespace tilewright::quantized
