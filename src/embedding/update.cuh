// An optimiser's step on each row's summed gradient.
#pragma once

#include <cstddef>
#include <cstdint>

#include "embedding/runs.cuh"
#include "embedding/step.hpp"

namespace tilewright::embedding {

/// Adagrad needs the whole gradient before it moves an item, so a row that is wider than its group
/// is added up twice.
template <Optimizer optimizer>
__device__ void update_row(const auto& wave, const UpdateParams& params, const Group& group,
                           const Run& run) {
  const Target& target = params.targets[run.table];
  const int dim = run.exists() ? target.dim : 0;
  const DType dtype = target.dtype;
  std::byte* row = target[run.row];
  float rate = target.rate;
  int start = 0;
  do {
    const Columns columns = group.columns(start, dim);
    const Items old(row, dtype, columns);
    Values sums;
    if constexpr (optimizer == Optimizer::adam) {
      const std::int64_t state = std::int64_t{run.row} * dim;
      const Items old_first(target.first_moments + state, f32, columns);
      const Items old_second(target.moments + state, f32, columns);
      run.add_up(wave, params, group, columns, sums);
      Values first;
      Values second;
      old_first.unpack(first);
      old_second.unpack(second);
      for_each_index<items_a_lane>(
          [&](int i) { sums[i] = params.step.adam(sums[i], first[i], second[i]); });
      store_as<f32>(target.first_moments + state, columns, first);
      store_as<f32>(target.moments + state, columns, second);
    } else if (optimizer == Optimizer::rowwise_adagrad && start == 0) {
      const bool has_moment = run.exists() && group.lane == 0;
      float moment = has_moment ? target.moments[run.row] : 0;
      moment = Step::moment_after(moment, run.add_squares(wave, params, group, dim, sums), dim);
      if (has_moment) target.moments[run.row] = moment;
      rate = params.step.over_root(rate, wave.shuffle(moment, wave.lane() - group.lane));
    } else {
      run.add_up(wave, params, group, columns, sums);
    }

    with_type(dtype, [&]<class Type>(Type) {
      Values values;
      old.unpack_as<Type::value>(values);
      const std::uint32_t seed = target.seed_of(run.row);
      for_each_index<items_a_lane>([&](int i) {
        values[i] = Step::moved(values[i], sums[i], rate, Type::value, seed,
                                columns.first + i * columns.step);
      });
      store_as<Type::value>(row, columns, values);
    });
    start += group.items();
  } while (wave.any(start < dim));
}

/// It is the only kernel that writes the caller's memory. It needs a thread for each table too.
template <Optimizer optimizer, bool is_aligned, class Wave>
__device__ void update_rows(const Wave& wave, const UpdateParams& params) {
  if (*params.is_skipped != 0) return;
  if (const std::int64_t table = thread_of(wave); table < params.table_count) {
    const Target& target = params.targets[table];
    if (target.count != nullptr) *target.count = target.next_count;
  }
  const auto prefetch = [&](const Run& run) {
    const Target& target = params.targets[run.table];
    prefetch_row(wave, target[run.row], target.dim * size_of(target.dtype));
    if constexpr (optimizer == Optimizer::rowwise_adagrad) wave.prefetch(target.moments + run.row);
  };
  const Group group(wave, params.grouping.log_lanes, is_aligned);
  for_each_run(wave, params, group, prefetch,
               [&](const Run& run) { update_row<optimizer>(wave, params, group, run); });
}

}  // namespace tilewright::embedding
