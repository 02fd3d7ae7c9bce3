#include "gemm/scheduler/tiled_family.hpp"

#include <algorithm>

#include "gemm/scheduler/partials.hpp"
#include "runtime/launch.hpp"

namespace tilewright {
namespace {

/// How many blocks the GPU runs at once.
int slots(const Config& config, const GpuProperties& gpu) {
  return gpu.sm_count *
         std::min(config.blocks_per_sm, gpu.blocks_with_shared_bytes(config.shared_bytes));
}

/// A launch with PDL puts its blocks on the SMs that come free first, as many as fit. If there
/// are too few to go round, they crowd together and leave other SMs idle.
bool would_crowd(const Config& config, const TileScheduler& scheduler, const GpuProperties& gpu) {
  return config.blocks_per_sm > 1 && scheduler.jobs() < slots(config, gpu);
}

}  // namespace

std::vector<Config> TiledFamily::configs() const {
  std::vector<Config> all;
  for (Config config : tiles_) {
    config.family = this;
    for (const int split : {1, 2, 4, 16}) {
      all.push_back(config);
      all.back().split = split;
    }
    config.stream_k = true;
    all.push_back(config);
  }
  return all;
}

Refusal TiledFamily::refusal(const Config& config, const Problem& problem,
                             const Profile& profile) const {
  return TileScheduler::refusal(config, problem, slots(config, profile));
}

std::size_t TiledFamily::workspace_bytes(const Config& config, const Problem& problem,
                                         const Profile& profile) const {
  return TileScheduler(config, problem, slots(config, profile)).workspace_bytes();
}

void TiledFamily::launch(const Config& config, const Product& product,
                         const LaunchContext& context) const {
  const TileScheduler scheduler(config, product.problem, slots(config, *context.gpu));
  LaunchContext for_jobs = context;
  for_jobs.allows_pdl = !would_crowd(config, scheduler, *context.gpu);
  launch_jobs(config, scheduler, product, for_jobs);
  finish_shared_tiles(scheduler, product, context);
}

}  // namespace tilewright
