// The gradients that have a part for each index: of its weight, and of its row.
#pragma once

#include <cstdint>

#include "embedding/audit.cuh"
#include "embedding/group.cuh"

namespace tilewright::embedding {

/// An index's part in its bag's output. Each lane of a wave works out one.
struct Entry {
  Entry() = default;

  /// `position` may lie past the indices.
  template <class Wave>
  __device__ Entry(const Wave& wave, const Job& job, std::int64_t position, Gradient of) {
    const auto at = static_cast<int>(position);
    const Owner owner = position < job.indices.size ? job.owner_of(at) : Owner();
    feature = owner.feature;
    output_row = owner.output_row;
    factor = job.factor_for(pooled_rows(wave, job, owner));
    if (owner.bag.length <= 0) return;
    const Feature& own = job.features[feature];
    const bool is_for_row = of == Gradient::of_rows;
    row = job.row_at(at, own.rows.count, is_for_row ? own.padding : job.unread(own.padding));
    is_bad = static_cast<bool>(job.fault_in_index(at, feature));
    if (is_for_row) factor *= job.weight_at(at);
  }

  [[nodiscard]] __device__ Fault fault(const Job& job, std::int64_t position) const {
    return is_bad ? job.fault_in_index(static_cast<int>(position), feature) : Fault();
  }

  int feature = 0;
  int output_row = 0;
  std::uint32_t row = no_row;  ///< If it has no part.
  float factor = 0;
  bool is_bad = false;

 private:
  /// The whole wave counts each of its lanes' bags, as they may be long.
  template <class Wave>
  [[nodiscard]] __device__ static int pooled_rows(const Wave& wave, const Job& job,
                                                  const Owner& own) {
    const bool must_count = job.must_count(job.features[own.feature].padding);
    int result = own.bag.length;
    if (!wave.any(must_count)) return result;
    int count = 0;
    int counted = -1;
    for (int holder = 0; holder < Wave::width; ++holder) {
      const Span bag = shuffle_all(wave, own.bag, holder);
      if (bag.length > 0 && bag.begin != counted) {
        const Feature& feature = job.features[wave.shuffle(own.feature, holder)];
        count = job.count_rows(bag, feature.rows.count, feature.padding, wave.lane(), Wave::width);
        count = sum_across(wave, count, Wave::width);
        counted = bag.begin;
      }
      if (holder == wave.lane() && must_count) result = count;
    }
    return result;
  }
};

/// What a position gets of a row of the gradient, from `column` on and before any factor.
[[nodiscard]] __device__ inline Items gradient_items(const Job& job, int position, int row,
                                                     int column, const Columns& columns) {
  const Matrix& gradient = job.matrix;
  if (gradient.col_stride != 1 || job.argmax != nullptr) {
    return {columns, [&](int at) { return job.gradient_for(position, row, column + at); }};
  }
  return {static_cast<const std::byte*>(gradient.data) +
              job.element(row, column) * size_of(gradient.dtype),
          gradient.dtype, columns};
}

/// A wave takes consecutive positions, one to a lane, and its groups take those in turn.
template <class Wave>
__device__ void differentiate(const Wave& wave, const GradientParams& params) {
  if (wave.index() >= params.waves) return;
  const Job& job = params.job;
  const std::int64_t first = wave.index() * params.terms_a_wave;
  const std::int64_t own_position =
      wave.lane() < params.terms_a_wave ? first + wave.lane() : job.indices.size;
  const Entry own(wave, job, own_position, params.of);

  const Group group(wave, params.grouping.log_lanes, params.grouping.is_aligned);
  const int groups = Wave::width >> params.grouping.log_lanes;
  for (int done = 0; done < params.terms_a_wave; done += groups) {
    const int holder = done + (wave.lane() >> params.grouping.log_lanes);
    const Entry entry = shuffle_all(wave, own, holder);
    const Feature& feature = job.features[entry.feature];
    const bool is_inside = first + holder < job.indices.size;
    const auto position = static_cast<int>(first + holder);
    const std::int64_t result_at = position * params.result.row_stride;
    const int dim = entry.row == no_row ? 0 : feature.rows.dim;
    const auto gradient = [&](const Columns& columns) {
      return gradient_items(job, position, entry.output_row, feature.column, columns);
    };

    if (params.of == Gradient::of_rows) {
      const auto width = static_cast<int>(params.result.cols);
      for (int start = 0; is_inside && start < width; start += group.items()) {
        const Columns columns = group.columns(start, dim);
        Values values;
        gradient(columns).for_each(
            [&](int i, float value) { values[i] = i < columns.count ? value * entry.factor : 0; });
        store(params.result, result_at, group.columns(start, width), values);
      }
      continue;
    }
    float sum = 0;
    for (int start = 0; start < dim; start += group.items()) {
      const Columns columns = group.columns(start, dim);
      const Items items = Items::of(feature.rows, entry.row, columns);
      Values slopes;
      gradient(columns).unpack(slopes);
      items.for_each([&](int i, float value) { sum += value * slopes[i]; });
    }
    sum = sum_across(wave, sum, group.lanes) * entry.factor;
    if (is_inside && group.lane == 0) {
      store_element(const_cast<void*>(params.result.data), params.result.dtype, result_at, sum);
    }
  }
  report_faults(wave, params.waves, job, own.fault(job, own_position));
}

}  // namespace tilewright::embedding
