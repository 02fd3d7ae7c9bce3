#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "formats/all.hpp"
#include "gemm/epilogue/tma_store.hpp"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/scheduler/deal.hpp"
#include "gemm/sm90_tiled/workers.hpp"
#include "select/catalog.hpp"
#include "weights.hpp"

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
        const int size = tensor.box[0] * tensor.box[1] * tensor.box[2] *
                         (tensor.has_wide_elements ? 8 : size_of(tensor.dtype));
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
    return F::tma_plan(Input({}, input, edge.length, 1024), input, 1,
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

void check_every_edge(const Descriptor& input) {
  const int grain = input.is_packed() ? strip_rows : 1;
  const auto panel_shift = static_cast<std::uint8_t>(input.dtype == f32 ? 5 : 6);
  for (int tile = 64; tile <= 256; tile += input.is_packed() ? 64 : 16) {
    for (int sharers = 1; sharers <= (input.encoding ? 1 : 2); ++sharers) {
      for (int length = grain; length <= 2 * tile + grain; length += grain) {
        const wgmma::Edge edge{input.major, panel_shift, length, tile, sharers, row_bytes(input)};
        ASSERT_NO_FATAL_FAILURE(
            with_format(*input.format, [&]<class F>(F) { check_requests<F>(input, edge); }))
            << input.format->label << ": " << tile << " of " << length << " by " << sharers;
      }
    }
  }
}

// A barrier that expects other bytes than land on it hangs the kernel.
TEST(WgmmaFetch, NoBoxesOverlapOrBringOtherBytesThanTheBlockExpects) {
  for (const Format* format : all_formats) {
    for (const auto& [dtype, major] :
         {std::pair(f16, Major::k), {f16, Major::mn}, {e4m3, Major::k}, {f32, Major::mn}}) {
      if (format->is_packed() && major == Major::mn) continue;
      for (Descriptor input : weights_of(*format, dtype)) {
        input.major = major;
        ASSERT_NO_FATAL_FAILURE(check_every_edge(input));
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

/// Calls `check(config, layout, vector_bytes)` for each way in which a launch may lay out a block.
void for_each_layout(const auto& check) {
  int checked = 0;
  for (const Config& config : catalog()) {
    const Family::Traits& traits = config.family->traits();
    if (!traits.name.starts_with("wgmma")) continue;
    SCOPED_TRACE(config.name());
    const int rows = wgmma::tile_of(config).groups() * wgmma::group_m;
    for (const Major major : {Major::k, Major::mn}) {
      for (const int wanted_bytes : {0, rows * config.tile_n * size_of(f32)}) {
        for (const int vectors : {0, 1, 3}) {
          const int vector_bytes = vectors * StagedVectors::entries_for(rows) * size_of(f32);
          for (const Descriptor& a : weights_of(config)) {
            check(config, wgmma::Layout(config, a, major, wanted_bytes, vector_bytes),
                  vector_bytes);
            ++checked;
          }
        }
      }
    }
  }
  EXPECT_GT(checked, 0);
}

TEST(WgmmaLayout, NoPipelineIsShortMisalignedOrTooLargeForItsShareOfAnSm) {
  for_each_layout([](const Config& config, const wgmma::Layout& layout, int vector_bytes) {
    const bool is_crowded = vector_bytes > 0 || layout.stage_bytes > 52 * 1024;
    EXPECT_GE(layout.stages, is_crowded ? 3 : 4);
    EXPECT_EQ(layout.stage_bytes % 1024, 0);
    EXPECT_GE(profile_named("h100").blocks_with_shared_bytes(layout.total_bytes),
              config.blocks_per_sm);
  });
}

// Consumers that fill more buffers between two fences than there are would wait for ever.
TEST(WgmmaLayout, NoStagedVectorTakesABufferThatTheStoreNeeds) {
  for_each_layout([](const Config& config, const wgmma::Layout& layout, int vector_bytes) {
    const Family::Traits& traits = config.family->traits();
    const wgmma::Boxing boxing =
        wgmma::boxing_of(wgmma::tile_of(config), Descriptor{.format = traits.format}.is_packed(),
                         traits.dtypes.front());
    const int narrow_bytes =
        std::max(boxing.subtiles_a_box, boxing.subtiles_a_fence) * subtile_bytes / 2;
    EXPECT_GE(layout.buffer_bytes - vector_bytes, std::max(narrow_bytes, subtile_bytes));
  });
}

TEST(WgmmaLayout, NoReductionBufferOutgrowsTheStages) {
  for_each_layout([](const Config& config, const wgmma::Layout& layout, int) {
    if (!config.splits_in_cluster) return;
    const int slots =
        Deal::slots(config.tile_m / subtile_m, ceil_div(config.tile_n, subtile_n), config.split);
    EXPECT_LE(slots * subtile_bytes, layout.stages * layout.stage_bytes);
  });
}

TEST(WgmmaBox, NoTwoElementsShareAPlaceAndOffsetsAddByXor) {
  for (const auto& [dtype, width] :
       {std::pair(f16, 16), {f16, 32}, {f16, 64}, {f32, 16}, {f32, 32}}) {
    for (const bool transposed : {false, true}) {
      const BoxLayout box(width, dtype, transposed);
      std::set<int> offsets;
      for (int row = 0; row < subtile_m; ++row) {
        for (int col = 0; col < width; ++col) {
          const int offset = box.offset_of(row, col);
          ASSERT_EQ(offset, box.offset_of(row, 0) ^ box.offset_of(0, col));
          ASSERT_EQ(offset % size_of(dtype), 0);
          offsets.insert(offset);
        }
      }
      EXPECT_EQ(std::ssize(offsets), subtile_m * width);
      // A half subtile's buffer is as large as a whole one's.
      EXPECT_LT(*offsets.rbegin(), box.bytes * (width < subtile_n ? 2 : 1));
    }
  }
}

}  // namespace
}  // namespace tilewright::test
