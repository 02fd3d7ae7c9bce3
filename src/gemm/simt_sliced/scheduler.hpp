// Split-K in a cluster, for a product with any number of rows of tiles.
#pragma once

#include "gemm/scheduler/split_scheduler.hpp"

namespace tilewright::simt_sliced {

/// A `SplitScheduler` that takes each row of tiles for a matrix of the batch.
class RowScheduler {
 public:
  /// One may be made only for a problem that this does not refuse.
  [[nodiscard]] static constexpr Refusal refusal(const Config& config, const Problem& problem) {
    return SplitScheduler::refusal(config, by_rows(config, problem));
  }

  constexpr RowScheduler(const Config& config, const Problem& problem)
      : rows_(config, by_rows(config, problem)),
        tile_m_(config.tile_m),
        tiles_m_(static_cast<int>(ceil_div(problem.m, config.tile_m))) {}

  [[nodiscard]] constexpr int blocks() const { return rows_.blocks(); }
  [[nodiscard]] constexpr const Divisor& split() const { return rows_.split(); }

  [[nodiscard]] constexpr Work work_of(int block) const {
    Work work = rows_.work_of(block);
    work.place.row = work.place.batch % tiles_m_ * tile_m_;
    work.place.batch = work.place.batch / tiles_m_;
    return work;
  }

 private:
  [[nodiscard]] static constexpr Problem by_rows(const Config& config, Problem problem) {
    problem.batch *= ceil_div(problem.m, config.tile_m);
    return problem;
  }

  SplitScheduler rows_;
  int tile_m_;
  Divisor tiles_m_;
};

}  // namespace tilewright::simt_sliced
