// The kernels of an update in their order, and the workspace that they share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "embedding/plan.hpp"

namespace tilewright::embedding {

/// The parts of an update's workspace. Without a `base` it only measures them.
class Scratch {
 public:
  static constexpr int norm_waves = 4096;  ///< That share out the squares, if the tables are fewer.

  Scratch(std::span<const Job> job_list, std::size_t tables, int widest, std::size_t sort_size,
          std::byte* base)
      : sort_bytes(sort_size), base_(base) {
    const auto count = static_cast<std::size_t>(count_indices(job_list));
    take(targets, tables);
    take(jobs, job_list.size());
    take(terms, count);
    take(keys, count);
    take(spare_keys, count);
    take(pieces, count / piece_terms * widest);
    take(share_sums, std::max<std::size_t>(norm_waves, tables));
    take(is_skipped, 1);
    take(sort_storage, sort_bytes);
  }

  Target* targets = nullptr;
  ListedJob* jobs = nullptr;
  Term* terms = nullptr;
  std::uint64_t* keys = nullptr;
  std::uint64_t* spare_keys = nullptr;  ///< A sort may swap the two.
  float* pieces = nullptr;
  float* share_sums = nullptr;
  int* is_skipped = nullptr;
  std::byte* sort_storage = nullptr;
  std::size_t sort_bytes;
  std::size_t bytes = 0;

 private:
  template <class T>
  void take(T*& part, std::size_t count) {
    if (base_ != nullptr) part = reinterpret_cast<T*>(base_ + bytes);
    bytes += round_up(count * sizeof(T), 256);
  }

  std::byte* base_;
};

/// `are_aligned` says if the features' rows are. Each of `kernels` takes the number of waves and
/// the parameters, but for `sort`.
template <class Kernels>
void run_update(const Update& update, Scratch scratch, bool are_aligned, int sm_count,
                const Kernels& kernels) {
  constexpr int width = Kernels::wave_width;
  const auto count = static_cast<int>(count_indices(update.jobs));
  const auto tables = static_cast<int>(update.targets.size());
  int widest = 0;
  are_aligned &= std::ranges::all_of(update.jobs, has_plain_gradient);
  for (const Target& target : update.targets) {
    widest = std::max(widest, target.dim);
    are_aligned &= target.dim % items_a_lane == 0;
    if (update.step.optimizer != Optimizer::adam) continue;
    are_aligned &=
        has_aligned_rows(target.moments, 0, f32) && has_aligned_rows(target.first_moments, 0, f32);
  }
  const Grouping grouping(widest, are_aligned, width);
  UpdateParams params{.step = update.step,
                      .keying = Keying(update.row_count(), count),
                      .grouping = grouping,
                      .table_count = tables,
                      .term_count = count,
                      .widest = widest,
                      .terms_a_wave = terms_per_wave(count, grouping.log_lanes, width, sm_count),
                      .targets = scratch.targets,
                      .jobs = scratch.jobs,
                      .terms = scratch.terms,
                      .keys = scratch.keys,
                      .pieces = scratch.pieces,
                      .is_skipped = scratch.is_skipped};
  const auto waves_for = [](std::int64_t threads) { return ceil_div(threads, int{width}); };

  for (int first = 0; first < tables; first += StartParams::max_targets) {
    StartParams start{params, first, {}};
    const int size = std::min(tables - first, StartParams::max_targets);
    std::ranges::copy(update.targets.subspan(first, size), start.targets);
    kernels.start(waves_for(size), start);
  }
  for (int number = 0, first_term = 0; const Job& job : update.jobs) {
    const std::int64_t waves = waves_for(std::max({job.indices.size, job.bag_count, 1}));
    kernels.list(waves, ListParams{params, {job, first_term}, number++, waves});
    first_term += job.indices.size;
  }
  kernels.sort(scratch, count, params.keying);
  params.keys = scratch.keys;
  kernels.add_pieces(waves_for(std::int64_t{count / piece_terms} << grouping.log_lanes), params);

  const std::int64_t waves = ceil_div(std::int64_t{count}, params.terms_a_wave);
  if (update.squared_norms == nullptr) {
    kernels.update(std::max(waves, waves_for(tables)), params);
    return;
  }
  params.squares = reinterpret_cast<float*>(scratch.spare_keys);
  kernels.square(waves, params);
  const int shares =
      std::clamp(count / tables / (4 * width), 1, std::max(Scratch::norm_waves / tables, 1));
  const NormParams norms{params, shares, scratch.share_sums, update.squared_norms};
  kernels.add_shares(std::int64_t{tables} * shares, norms);
  kernels.add_norms(tables, norms);
}

}  // namespace tilewright::embedding
