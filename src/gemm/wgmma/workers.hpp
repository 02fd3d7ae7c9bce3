// How many workers the wgmma kernel has, and which job each starts with.
#pragma once

#include <algorithm>

#include "gemm/tile_schedule.hpp"
#include "gemm/wgmma/layout.hpp"

namespace tilewright::wgmma {

/// The workers that the GPU runs at once.
[[nodiscard]] constexpr int slots_of(const Config& config, const Profile& profile) {
  const int blocks = profile.sm_count * blocks_an_sm(config.tile_m);
  return std::max(blocks / (config.cluster_m * config.cluster_n), 1);
}

class Workers {
 public:
  constexpr Workers(const Config& config, const TileSchedule& schedule, int slots) {
    // The fewest that need no more waves: idle SMs leave the others more power.
    const int jobs = schedule.jobs();
    count_ = config.stream_k ? std::min(jobs, slots) : ceil_div(jobs, ceil_div(jobs, slots));
    // Neighbouring blocks' requests for the same lines are merged. Where multicast already shares
    // one input, neighbours do better to share the other.
    const int sharers = schedule.goes_across() ? config.cluster_n : config.cluster_m;
    if (sharers > 1 && schedule.shares() == 0 && schedule.run() < count_) run_ = schedule.run();
    runs_ = Divisor(count_ / run_);
  }

  [[nodiscard]] constexpr int count() const { return count_; }

  [[nodiscard]] constexpr int first_job(int worker) const {
    return worker < run_ * runs_.value() ? worker % runs_ * run_ + worker / runs_ : worker;
  }

 private:
  int count_ = 0;
  int run_ = 1;  ///< Neighbours' jobs lie this far apart.
  Divisor runs_{1};
};

}  // namespace tilewright::wgmma
