#include "gemm/skinny/cost.hpp"

#include <algorithm>
#include <cmath>

#include "gemm/schedule.hpp"
#include "gemm/skinny/fragment.hpp"
#include "select/roofline.hpp"

namespace tilewright::skinny {

Estimate estimate(const Config& config, const Problem& problem, const Profile& profile,
                  const Costs& costs) {
  const SplitSchedule schedule(config, problem);
  const double blocks_an_sm = ceil_div(schedule.blocks(), profile.sm_count);
  const double sm_bytes =
      blocks_an_sm * schedule.most_steps() * config.tile_k * 2 * (config.tile_n + real(problem.m));
  Estimate estimate =
      slower({transfer_us(bytes_of(problem), 0.95 * profile.memory_gb_per_s), Bound::memory},
             slower({transfer_us(sm_bytes, 50), Bound::cache},
                    {schedule.most_steps() * costs.step, Bound::latency}));
  estimate.us += costs.launch + 0.1 * transfer_us(sm_bytes, 50) +
                 (config.split > 1 ? costs.reduce : 0) +
                 costs.fragment * config.tile_n * config.tile_m / 128;
  return estimate;
}

}  // namespace tilewright::skinny
