// Split-K for a skinny product, which has one row of tiles.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.hpp"
#include "gemm/scheduler/work.hpp"
#include "select/family.hpp"

namespace tilewright {

/// One block for each share of each tile. A tile's blocks are neighbours, so that they can form a
/// cluster, and their shares of K differ by at most one step.
class SplitScheduler {
 public:
  /// One may be made only for a problem that this does not refuse.
  [[nodiscard]] static constexpr Refusal refusal(const Config& config, const Problem& problem) {
    constexpr std::int64_t limit = INT32_MAX - 4096;  // Leaves room to round up to a tile.
    if (problem.is_empty()) return "the product is empty";
    if (std::max({problem.m, problem.n, problem.k}) > limit ||
        problem.batch * ceil_div(problem.n, config.tile_n) > limit / config.split) {
      return "a size or the number of tiles does not fit in 31 bits";
    }
    if (problem.k <= (config.split - 1) * config.tile_k) return "K is too short for its split";
    return {};
  }

  constexpr SplitScheduler(const Config& config, const Problem& problem)
      : tile_n_(config.tile_n),
        split_(config.split),
        tiles_(static_cast<int>(ceil_div(problem.n, config.tile_n))),
        short_share_(static_cast<int>(ceil_div(problem.k, config.tile_k) / config.split)),
        long_shares_(static_cast<int>(ceil_div(problem.k, config.tile_k) % config.split)),
        blocks_(static_cast<int>(problem.batch) * tiles_.value() * config.split) {}

  [[nodiscard]] constexpr int blocks() const { return blocks_; }
  [[nodiscard]] constexpr const Divisor& split() const { return split_; }
  [[nodiscard]] constexpr int most_steps() const {
    return short_share_ + std::min(long_shares_, 1);
  }

  [[nodiscard]] constexpr Work work_of(int block) const {
    const int tile = block / split_;
    const int part = block % split_;
    const bool is_long = part < long_shares_;
    return {.place = {.batch = tile / tiles_, .row = 0, .col = tile % tiles_ * tile_n_},
            .first_step = part * short_share_ + (is_long ? part : long_shares_),
            .steps = short_share_ + (is_long ? 1 : 0),
            .slot = part};
  }

 private:
  int tile_n_;
  Divisor split_, tiles_;
  int short_share_;  ///< Steps in a share, or one more in...
  int long_shares_;  ///< ...this many of them.
  int blocks_;
};

}  // namespace tilewright
