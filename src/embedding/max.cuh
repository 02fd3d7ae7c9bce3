// Max pooling. A group of lanes takes a bag, and meets its rows in order, so the first of equal
// values wins.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "embedding/audit.cuh"
#include "embedding/group.cuh"

namespace tilewright::embedding {

/// Keeps the first bad index in `fault`.
__device__ inline void pool_columns(const Job& job, int bag, const Columns& columns, Fault& fault) {
  const Feature feature = job.features[bag / job.samples];
  const Span span = job.span_of(bag);
  Values greatest = {};
  int winners[items_a_lane];
  for (int& winner : winners) winner = -1;
  int first_bad = INT32_MAX;
  for (int left = span.length; left > 0; left -= terms_in_flight) {
    const int position = span.begin + (span.length - left);
    std::int64_t indices[terms_in_flight];
    for_each_index<terms_in_flight>(
        [&](int j) { indices[j] = job.indices[position + std::min(j, left - 1)]; });
    Items items[terms_in_flight];
    bool is_pooled[terms_in_flight];
    for_each_index<terms_in_flight>([&](int j) {
      const bool is_row = Job::is_row(indices[j], feature.rows.count);
      const auto row = static_cast<std::uint32_t>(indices[j]);
      if (j < left && !is_row && !job.skips_bad_indices)
        first_bad = std::min(first_bad, position + j);
      is_pooled[j] = j < left && is_row && row != feature.padding;
      if (is_pooled[j]) items[j] = Items::of(feature.rows, row, columns);
    });
    for_each_index<terms_in_flight>([&](int j) {
      if (!is_pooled[j]) return;
      items[j].for_each([&](int i, float value) {
        if (winners[i] >= 0 && !(value > greatest[i])) return;
        greatest[i] = value;
        winners[i] = position + j;
      });
    });
  }

  if (first_bad != INT32_MAX && !fault) fault = job.fault_in_index(first_bad, bag / job.samples);
  if (first_bad != INT32_MAX || span.length == bad_length) {
    for (float& value : greatest) value = NAN;
  }
  const int sample = bag % job.samples;
  store(job.matrix, job.element(sample, feature.column), columns, greatest);
  if (job.argmax == nullptr) return;
  std::int32_t* argmax = job.argmax + sample * job.matrix.cols + feature.column;
  columns.for_each([&](int i, int column) { argmax[column] = winners[i]; });
}

template <class Wave>
__device__ void pool_by_max(const Wave& wave, const MaxParams& params) {
  if (wave.index() >= params.waves) return;
  const Job& job = params.job;
  const Group group(wave, params.grouping.log_lanes, params.grouping.is_aligned);
  const std::int64_t groups = params.waves * Wave::width / group.lanes;
  Fault fault;
  for (std::int64_t at = thread_of(wave) / group.lanes; at < job.bag_count; at += groups) {
    const auto bag = static_cast<int>(at);
    const int dim = job.features[bag / job.samples].rows.dim;
    for (int start = 0; start < dim; start += group.items()) {
      pool_columns(job, bag, group.columns(start, dim), fault);
    }
  }
  report_faults(wave, params.waves, job, fault);
}

}  // namespace tilewright::embedding
