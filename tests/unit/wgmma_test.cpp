#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "formats/all.hpp"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/sm90_tiled/workers.hpp"
#include "select/catalog.hpp"

namespace tilewright::test {
namespace {

namespace wgmma = sm90_tiled;

/// What a cluster's blocks ask TMA for in a step of the tile that starts at `first`.
template <class F>
class Requests {
 public:
  Requests(const Descriptor& input, const wgmma::Edge& edge, int first) {
    for (int rank = 0; rank < edge.sharers; ++rank) {
      const TmaPlan whole = plan_of(input, edge, edge.tile, edge.sharers, rank);
      const wgmma::Fetch fetch = edge.fetch(first, rank, whole.boxes.count);
      const TmaPlan used = fetch.is_short ? plan_of(input, edge, edge.short_rows(), 1, 0) : whole;
      for (int i = 0; i < fetch.boxes; ++i) {
        const runtime::BoxedTensor& tensor = used.tensors.at(used.planes > 1 ? i : 0);
        const int size = tensor.box[0] * tensor.box[1] * tensor.box[2] * size_of(tensor.dtype);
        const int start = whole.boxes.offset + i * whole.boxes.stride;
        ranges.emplace(start, start + size);
        bytes += size;
      }
    }
  }

  std::multimap<int, int> ranges;  ///< In the stage.
  int bytes = 0;

 private:
  static TmaPlan plan_of(const Descriptor& input, const wgmma::Edge& edge, int rows, int sharers,
                         int rank) {
    return F::tma_plan(Input({}, input.major, edge.length, 1024), input, 1,
                       {.rows = rows, .sharers = sharers, .rank = rank, .is_read_in_place = true});
  }
};

template <class F>
void check_requests(const Descriptor& input, const wgmma::Edge& edge) {
  const int room =
      input.is_packed() ? edge.tile * edge.row_bytes : wgmma::dense_bytes(edge.tile, edge.major);
  // A cluster's second tile may lie wholly outside.
  for (int first = 0; first < edge.length + edge.tile; first += edge.tile) {
    const Requests<F> asked(input, edge, first);
    ASSERT_EQ(edge.fetch(first, 0, 1).bytes, asked.bytes);
    ASSERT_GE(asked.bytes, std::min(edge.length - first, edge.tile) * edge.row_bytes);
    int end = 0;
    for (const auto& [start, stop] : asked.ranges) {
      ASSERT_TRUE(start >= end && start % 128 == 0 && stop <= room) << start << " to " << stop;
      end = stop;
    }
  }
}

// A barrier that expects other bytes than land on it hangs the kernel.
TEST(WgmmaFetch, NoBoxesOverlapOrBringOtherBytesThanTheBlockExpects) {
  for_each_format([]<class F>(F) {
    const int grain = F::is_packed ? strip_rows : 1;
    for (const auto& [dtype, major] :
         {std::pair(f16, Major::k), {f16, Major::mn}, {e4m3, Major::k}}) {
      if (!takes(F::format, dtype) || (F::is_packed && major == Major::mn)) continue;
      for (int tile = 64; tile <= 256; tile += F::is_packed ? 64 : 16) {
        for (const int sharers : {1, 2}) {
          for (int length = grain; length <= 2 * tile + grain; length += grain) {
            ASSERT_NO_FATAL_FAILURE(
                check_requests<F>({dtype, &F::format, major},
                                  {major, length, tile, sharers, row_bytes(F::format, dtype)}))
                << F::format.label << ": " << tile << " of " << length << " by " << sharers;
          }
        }
      }
    }
  });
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

TEST(WgmmaLayout, NoPipelineIsShortMisalignedOrTooLargeForItsShareOfAnSm) {
  int checked = 0;
  for (const Config& config : catalog()) {
    const Family::Traits& traits = config.family->traits();
    if (!traits.name.starts_with("wgmma")) continue;
    for (const Major major : {Major::k, Major::mn}) {
      const wgmma::Layout layout({config.tile_m, config.tile_n},
                                 {traits.dtypes.front(), traits.format}, major);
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
