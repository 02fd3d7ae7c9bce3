// Which worker does which part of a product that has many tiles. A worker is a block, or a cluster
// whose blocks' tiles count as one.
//
// The first tiles are each done whole. The rest are shared: their steps of K are laid end to end
// and cut into even shares. That one rule gives three schedules:
//
//   data-parallel  no tile is shared
//   split-K        all are, and there are `split` shares for each
//   stream-K       those of a last, part-filled wave are, and there is a share for each worker
//
// A share leaves its partial sums in the workspace, and a second kernel adds them in the order of
// K (partials.hpp), unless a tile's shares form a cluster and add them there. So no worker waits
// for one that may not be running, and results repeat bit for bit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/integer.hpp"
#include "gemm/scheduler/work.hpp"
#include "select/family.hpp"

namespace tilewright {

class TileScheduler {
 public:
  static constexpr std::size_t max_workspace_bytes = 60'000'000;

  /// One may be made only for a problem that this does not refuse. `slots` is the number of
  /// workers that the GPU runs at once.
  [[nodiscard]] static constexpr Refusal refusal(const Config& config, const Problem& problem,
                                                 int slots) {
    constexpr std::int64_t limit = INT32_MAX - (1 << 16);  // Leaves room to round up.
    if (problem.is_empty() || problem.k == 0) return "the product is empty";
    if (std::max({problem.m, problem.n, problem.k}) > limit ||
        count_tiles(config, problem) > limit / config.split) {
      return "a size or the number of tiles does not fit in 31 bits";
    }
    if (problem.k <= (config.split - 1) * config.tile_k) return "K is too short for its split";
    const TileScheduler scheduler(config, problem, slots);
    if (scheduler.workspace_bytes() > max_workspace_bytes) {
      return "its partial sums would need over 60 MB of workspace";
    }
    const std::int64_t shared_steps = std::int64_t{scheduler.shared_tiles_} * scheduler.steps();
    if (shared_steps > limit / std::max(scheduler.shares(), 1)) {
      return "K is too long to share among so many blocks";
    }
    return {};
  }

  constexpr TileScheduler(const Config& config, const Problem& problem, int slots)
      : tile_m_(config.tile_m * config.cluster_m),
        tile_n_(config.tile_n * config.cluster_n),
        steps_(static_cast<int>(ceil_div(problem.k, config.tile_k))),
        splits_in_cluster_(config.splits_in_cluster) {
    const int tiles_m = static_cast<int>(ceil_div(problem.m, tile_m_));
    const int tiles_n = static_cast<int>(ceil_div(problem.n, tile_n_));
    const int band = std::min(std::max(band_rows(problem) / tile_m_, 1), tiles_m);
    matrix_tiles_ = Divisor(tiles_m * tiles_n);
    band_tiles_ = Divisor(band * tiles_n);
    band_ = Divisor(band);
    last_band_ = Divisor((tiles_m - 1) % band + 1);
    last_band_index_ = (tiles_m - 1) / band;

    const int tiles = static_cast<int>(problem.batch) * tiles_m * tiles_n;
    if (config.split > 1) {
      shared_tiles_ = tiles;
      shares_ = Divisor(tiles * config.split);
    } else if (config.stream_k) {
      const int tail = tiles % slots;
      const std::int64_t worthwhile = std::int64_t{tail} * steps() / Config::min_share_steps;
      if (worthwhile > tail) {
        shared_tiles_ = tail;
        const auto shares = static_cast<int>(std::min<std::int64_t>(worthwhile, slots));
        shares_ = Divisor(shares >= Config::min_even_split * tail ? shares / tail * tail : shares);
      }
    }
    whole_tiles_ = tiles - shared_tiles_;
  }

  [[nodiscard]] constexpr int tile_m() const { return tile_m_; }
  [[nodiscard]] constexpr int tile_n() const { return tile_n_; }
  [[nodiscard]] constexpr int steps() const { return steps_.value(); }
  [[nodiscard]] constexpr int whole_tiles() const { return whole_tiles_; }
  [[nodiscard]] constexpr int shared_tiles() const { return shared_tiles_; }
  [[nodiscard]] constexpr int shares() const { return shared_tiles_ == 0 ? 0 : shares_.value(); }

  /// A job is a whole tile or a share.
  [[nodiscard]] constexpr int jobs() const { return whole_tiles_ + shares(); }

  /// How many tiles in a row need the same tile of B, if they go down, or of A, if they go across.
  [[nodiscard]] constexpr int run() const {
    return goes_across() ? band_tiles_.value() : band_.value();
  }
  [[nodiscard]] constexpr bool goes_across() const { return band_.value() == 1; }

  [[nodiscard]] constexpr std::size_t workspace_bytes() const {
    if (splits_in_cluster_) return 0;
    return sizeof(float) * tile_m_ * tile_n_ * (std::size_t{0} + shares() + shared_tiles_);
  }

  /// A worker's place among its jobs: `worker`, `worker + workers` and so on.
  struct Cursor {
    int job, workers;
    int position = 0, end = 0;  ///< In the share in hand, which may reach into a second tile.
  };

  [[nodiscard]] static constexpr Cursor begin(int worker, int workers) { return {worker, workers}; }

  /// Returns false if the worker has no more.
  constexpr bool next(Cursor& cursor, Work& work) const {
    auto& [job, workers, position, end] = cursor;
    if (job >= jobs()) return false;
    int tile = job;
    work = {.place = {}, .first_step = 0, .steps = steps(), .slot = Work::whole};
    if (const int share = job - whole_tiles_; share >= 0) {
      if (position == end) {
        position = start_of(share);
        end = start_of(share + 1);
      }
      tile = whole_tiles_ + position / steps_;
      work.first_step = position % steps_;
      work.steps = std::min(end - position, steps() - work.first_step);
      work.slot = share + position / steps_;
      position += work.steps;
    }
    work.place = place_of(tile);
    if (position == end) job += workers;
    return true;
  }

  /// A shared tile's partial sums lie in neighbouring slots, in the order of K.
  struct Slots {
    int first, count;
  };

  [[nodiscard]] constexpr Slots slots_of(int shared_tile) const {
    const auto share_at = [&](int position) {
      return ((position + 1) * shares() - 1) / (shared_tiles_ * steps());
    };
    const int first = share_at(shared_tile * steps());
    return {first + shared_tile, share_at((shared_tile + 1) * steps() - 1) - first + 1};
  }

  /// Tiles go down a band of rows before they go across, so that a wave covers a block of D that is
  /// nearly square, and reads the least.
  [[nodiscard]] constexpr TilePlace place_of(int tile) const {
    const int in_matrix = tile % matrix_tiles_;
    const int band = in_matrix / band_tiles_;
    const int in_band = in_matrix % band_tiles_;
    const Divisor height = band == last_band_index_ ? last_band_ : band_;
    return {.batch = tile / matrix_tiles_,
            .row = (band * band_.value() + in_band % height) * tile_m_,
            .col = in_band / height * tile_n_};
  }

 private:
  /// Neighbouring blocks' requests for the same lines are merged, which counts most for the input
  /// that streams from memory. So a tall and narrow D goes across at once.
  [[nodiscard]] static constexpr int band_rows(const Problem& problem) {
    constexpr int side_of_a_wave = 2048;
    return problem.n < problem.m && problem.n <= side_of_a_wave ? 1 : side_of_a_wave;
  }

  [[nodiscard]] static constexpr std::int64_t count_tiles(const Config& config,
                                                          const Problem& problem) {
    return problem.batch * ceil_div(problem.m, config.tile_m * config.cluster_m) *
           ceil_div(problem.n, config.tile_n * config.cluster_n);
  }

  [[nodiscard]] constexpr int start_of(int share) const {
    return share * shared_tiles_ * steps() / shares_;
  }

  int tile_m_, tile_n_;
  Divisor steps_;
  bool splits_in_cluster_;
  int whole_tiles_ = 0;
  int shared_tiles_ = 0;
  Divisor shares_{1};
  Divisor matrix_tiles_{1}, band_tiles_{1};
  Divisor band_{1}, last_band_{1};  ///< Their heights in tiles.
  int last_band_index_ = 0;
};

}  // namespace tilewright
