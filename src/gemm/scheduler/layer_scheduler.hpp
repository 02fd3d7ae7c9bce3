// Split-K for a skinny product with several weights.
#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <span>

#include "core/dispatch.hpp"
#include "gemm/scheduler/split_scheduler.hpp"

namespace tilewright {

/// The weights lie side by side, each padded to whole tiles. A tile's batch says which weight it is
/// of, and its column counts from that weight's first.
template <std::size_t most>
class LayerScheduler : public SplitScheduler {
 public:
  constexpr LayerScheduler(const Config& config, std::span<const Product> products)
      : SplitScheduler(config, padded(config, products)) {
    starts_.fill(INT_MAX);
    for (std::size_t i = 1; i < products.size(); ++i) {
      starts_[i - 1] = static_cast<int>(padded(config, products.first(i)).n);
    }
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): kernels know the type.
  [[nodiscard]] constexpr Work work_of(int block) const {
    Work work = SplitScheduler::work_of(block);
    const int col = work.place.col;
    for_each_index<most - 1>([&](int i) {
      if (col >= starts_[i]) work.place = {.batch = i + 1, .row = 0, .col = col - starts_[i]};
    });
    return work;
  }

 private:
  static constexpr Problem padded(const Config& config, std::span<const Product> products) {
    Problem all = products.front().problem;
    all.n = 0;
    for (const Product& each : products) all.n += round_up(each.problem.n, config.tile_n);
    return all;
  }

  std::array<int, most - 1> starts_{};  ///< Of all but the first.
};

}  // namespace tilewright
