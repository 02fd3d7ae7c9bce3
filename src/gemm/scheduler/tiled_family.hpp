// What the families have in common whose blocks each do one job of a `TileScheduler`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "gemm/scheduler/tile_scheduler.hpp"
#include "select/family.hpp"

namespace tilewright {

/// Offers each tile under every schedule.
class TiledFamily : public Family {
 public:
  TiledFamily(Traits traits, std::vector<Config> tiles)
      : Family(std::move(traits)), tiles_(std::move(tiles)) {}

  [[nodiscard]] std::vector<Config> configs() const final;
  [[nodiscard]] Refusal refusal(const Config&, const Problem&, const Profile&) const final;
  [[nodiscard]] std::size_t workspace_bytes(const Config&, const Problem&,
                                            const Profile&) const final;
  void launch(const Config&, const Product&, const LaunchContext&) const final;

 private:
  /// Launches a block for each job.
  virtual void launch_jobs(const Config&, const TileScheduler&, const Product&,
                           const LaunchContext&) const = 0;

  std::vector<Config> tiles_;
};

/// Of the one of `layouts` that has the configuration's tile.
[[nodiscard]] int index_of(const Config& config, const auto& layouts) {
  const auto found = std::ranges::find_if(layouts, [&](const auto& layout) {
    return layout.tile_m == config.tile_m && layout.tile_n == config.tile_n;
  });
  return static_cast<int>(found - layouts.begin());
}

}  // namespace tilewright
