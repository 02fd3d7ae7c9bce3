// The squared norm of each table's summed gradient, added up in a fixed order.
#pragma once

#include <cmath>
#include <cstdint>

#include "embedding/runs.cuh"

namespace tilewright::embedding {

template <bool is_aligned>
__device__ void square_rows(const auto& wave, const UpdateParams& params) {
  const Group group(wave, params.grouping.log_lanes, is_aligned);
  const auto square = [&](const Run& run) {
    Values sums;
    const int dim = run.exists() ? params.targets[run.table].dim : 0;
    const float squares = run.add_squares(wave, params, group, dim, sums);
    if (run.exists() && group.lane == 0) params.squares[run.begin] = squares;
  };
  for_each_run(wave, params, group, [](const Run&) {}, square);
}

/// How many sorted terms have an earlier row.
[[nodiscard]] __device__ inline int terms_before(const UpdateParams& params, std::uint64_t row) {
  int count = 0;
  for (int end = params.term_count; count < end;) {
    const int middle = count + (end - count) / 2;
    if (params.keying.row(params.keys[middle]) < row) {
      count = middle + 1;
    } else {
      end = middle;
    }
  }
  return count;
}

template <class Wave>
__device__ void add_shares(const Wave& wave, const NormParams& params) {
  const UpdateParams& update = params.update;
  const auto index = static_cast<int>(wave.index());
  if (index / params.shares >= update.table_count) return;
  const Target& target = update.targets[index / params.shares];
  const int bound = terms_before(update, target.first_row + (wave.lane() == 0 ? 0 : target.rows));
  const std::int64_t begin = wave.shuffle(bound, 0);
  const int end = wave.shuffle(bound, 1);
  double sum = 0;
  for (std::int64_t at = begin + index % params.shares * Wave::width + wave.lane(); at < end;
       at += params.shares * Wave::width) {
    if (starts_run(update, at)) sum += update.squares[at];
  }
  const float total = sum_across(wave, static_cast<float>(sum), Wave::width);
  if (wave.lane() == 0) params.share_sums[index] = total;
}

/// A wave for each table.
template <class Wave>
__device__ void add_norms(const Wave& wave, const NormParams& params) {
  const std::int64_t table = wave.index();
  if (table >= params.update.table_count) return;
  float sum = 0;
  for (int share = wave.lane(); share < params.shares; share += Wave::width) {
    sum += params.share_sums[table * params.shares + share];
  }
  sum = sum_across(wave, sum, Wave::width);
  if (wave.lane() == 0) params.norms[table] = *params.update.is_skipped != 0 ? NAN : sum;
}

}  // namespace tilewright::embedding
