#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "gemm/sm90_tiled/fetch.hpp"
#include "gemm/sm90_tiled/workers.hpp"
#include "select/catalog.hpp"

namespace tilewright::test {
namespace {

using wgmma::line_bytes;

// A barrier that expects other bytes than land on it hangs the kernel.
TEST(WgmmaFetch, ABlockNeverExpectsOtherBytesThanItsClusterAsksFor) {
  for (const Major major : {Major::k, Major::mn}) {
    for (int tile = 64; tile <= 256; tile += 16) {
      for (const int sharers : {1, 2}) {
        for (int length = 1; length <= 2 * tile + 1; ++length) {
          const wgmma::Tiling tiling{major, length, tile, sharers};
          // A cluster's second tile may lie wholly outside.
          for (int first = 0; first < length + tile; first += tile) {
            int asked = 0;
            for (int rank = 0; rank < sharers; ++rank) {
              const wgmma::Fetch fetch = tiling.fetch(first, rank * tiling.lines());
              asked += fetch.boxes * line_bytes *
                       (fetch.is_short ? tiling.short_lines() : tiling.lines());
            }
            ASSERT_EQ(tiling.fetch(first, 0).bytes, asked) << tile << " of " << length;
            ASSERT_GE(asked, std::min(length - first, tile) * line_bytes);
            ASSERT_LE(asked, wgmma::tile_bytes(tile, major));
          }
        }
      }
    }
  }
}

TEST(WgmmaFetch, NorDoesOneThatFetchesBricks) {
  constexpr int row_bytes = sparse::Brick(f16).row_bytes();
  for (const int tile : {64, 128}) {
    for (const int sharers : {1, 2}) {
      for (int length = 16; length <= 3 * tile; length += 16) {
        const wgmma::Tiling tiling{Major::packed, length, tile, sharers, row_bytes};
        for (int first = 0; first < length + tile; first += tile) {
          int rows = 0;
          for (int rank = 0; rank < sharers; ++rank) {
            const wgmma::Fetch fetch = tiling.fetch(first, rank * tiling.lines());
            rows += fetch.boxes * (fetch.is_short ? tiling.short_lines() : tiling.lines());
          }
          ASSERT_EQ(rows, std::clamp(length - first, 0, tile)) << tile << " of " << length;
          ASSERT_EQ(tiling.fetch(first, 0).bytes, rows * row_bytes);
        }
      }
    }
  }
}

TEST(WgmmaWorkers, NoJobIsDealtTwiceOrLeftOut) {
  for (const Config& config : {Config{.tile_m = 128, .tile_n = 96, .tile_k = 64, .cluster_m = 2},
                               Config{.tile_m = 128, .tile_n = 96, .tile_k = 64, .cluster_n = 2}}) {
    for (int m = 1; m < 6000; m += 311) {
      for (int n = 1; n < 6000; n += 293) {
        const TileScheduler schedule(config, {.m = m, .n = n, .k = 64}, 66);
        const wgmma::Workers workers(config, schedule, 66);
        std::set<int> jobs;
        for (int i = 0; i < workers.count(); ++i) jobs.insert(workers.first_job(i));
        ASSERT_EQ(std::ssize(jobs), workers.count());
        ASSERT_EQ(*jobs.rbegin(), workers.count() - 1);
        ASSERT_LE(workers.count(), std::min(schedule.jobs(), 66));
      }
    }
  }
}

TEST(WgmmaLayout, NoRingIsShortMisalignedOrTooLargeForItsShareOfAnSm) {
  int checked = 0;
  for (const Config& config : catalog()) {
    if (!config.family->traits().name.starts_with("wgmma")) continue;
    for (const Major major : {Major::k, Major::mn}) {
      const wgmma::Layout layout(config, config.family->traits().dtypes.front(), major);
      EXPECT_GE(layout.stages, 4) << config.name();
      EXPECT_EQ(layout.stage_bytes % 1024, 0) << config.name();
      EXPECT_GE(profile_named("h100").blocks_with_shared_bytes(layout.total_bytes),
                wgmma::blocks_per_sm(config.tile_m));
      ++checked;
    }
  }
  EXPECT_GT(checked, 0);
}

}  // namespace
}  // namespace tilewright::test
