// Where the TMA kernel puts things in shared memory.
#include <gtest/gtest.h>

#include <map>
#include <tuple>
#include <vector>

#include "formats/sparse/brick.hpp"
#include "gemm/sm90_skinny/layout.hpp"
#include "select/catalog.hpp"
#include "weights.hpp"

namespace tilewright::test {
namespace {

namespace tma = sm90_skinny;

/// A cluster's exchange of partial sums for one tile. `send` and `receive` walk the slots as
/// `consumer` does in the kernel.
class Exchange {
 public:
  Exchange(int strips, int fragments, int split)
      : strips_(strips), fragments_(fragments), split_(split), buffers_(split) {}

  void send(int strip, int part) {
    const Deal deal(strip, fragments_, part, Divisor(split_));
    int owner = deal.first_owner;
    int slot = deal.first_outgoing_slot;
    for (int fragment = 0; fragment < fragments_; ++fragment) {
      ASSERT_GE(slot, 0);
      ASSERT_LT(slot, Deal::slots(strips_, fragments_, split_));
      ASSERT_TRUE(buffers_.at(owner).emplace(slot, Partial{strip, fragment, part}).second)
          << "Slot " << slot << " of block " << owner << " is written twice.";
      if (++owner == split_) {
        owner = 0;
        slot += split_;
      }
    }
  }

  void receive(int strip, int owner) {
    const Deal deal(strip, fragments_, owner, Divisor(split_));
    int slot = deal.first_incoming_slot;
    int finished = 0;
    for (int fragment = deal.first_owned; fragment < fragments_; fragment += split_, ++finished) {
      for (int part = 0; part < split_; ++part, ++slot) {
        const auto read = buffers_[owner].extract(slot);
        ASSERT_FALSE(read.empty()) << "Slot " << slot << " of block " << owner << " is empty.";
        ASSERT_EQ(read.mapped(), (Partial{strip, fragment, part}));
      }
    }
    // The barrier expects this many fragments. Any other count would hang it, or open it early.
    ASSERT_EQ(deal.owned, finished);
  }

  void run() {
    for (const auto action : {&Exchange::send, &Exchange::receive}) {
      for (int strip = 0; strip < strips_; ++strip) {
        for (int block = 0; block < split_; ++block) {
          ASSERT_NO_FATAL_FAILURE((this->*action)(strip, block));
        }
      }
    }
    for (const auto& buffer : buffers_) ASSERT_TRUE(buffer.empty()) << "A sum is never read.";
  }

 private:
  using Partial = std::tuple<int, int, int>;  ///< Strip, fragment, and share of K.

  int strips_, fragments_, split_;
  std::vector<std::map<int, Partial>> buffers_;
};

TEST(Fragments, NoPartialSumIsLostOverwrittenOrAddedOutOfOrder) {
  constexpr int largest_cluster = 8;
  for (int strips = 1; strips <= tma::max_tile_n / fragment_n; ++strips) {
    for (int fragments = 1; fragments <= max_skinny_m / fragment_m; ++fragments) {
      for (int split = 1; split <= largest_cluster; ++split) {
        ASSERT_NO_FATAL_FAILURE(Exchange(strips, fragments, split).run())
            << strips << " strips of " << fragments << " fragments, split by " << split;
      }
    }
  }
}

/// Calls `check(config, weight, layout)` for every length of pipeline that a launch can ask for.
void for_each_layout(const auto& check) {
  int configs = 0;
  for (const Config& config : catalog()) {
    if (!config.family->traits().name.starts_with("skinny_tma")) continue;
    ++configs;
    for (int steps = 1; steps <= Pipeline::max_stages + 1; ++steps) {
      for (const Descriptor& weight : weights_of(config)) {
        ASSERT_NO_FATAL_FAILURE(check(config, weight, tma::Layout(config, weight, steps)))
            << config.name() << " over " << steps << " steps, at " << weight.bits() << " bits";
      }
    }
  }
  EXPECT_GT(configs, 0);
}

TEST(TmaLayout, NoneCrowdsOutTheNextLaunchOrOutgrowsItsBarriers) {
  const Profile& h100 = profile_named("h100");
  ASSERT_LE(2 * (tma::shared_budget + Profile::reserved_shared_bytes), h100.shared_bytes_per_sm);
  for_each_layout([](const Config&, const Descriptor&, const tma::Layout& layout) {
    ASSERT_GE(layout.stages, 1);
    ASSERT_LE(layout.stages, Pipeline::max_stages);
    ASSERT_LE(layout.end(), layout.total_bytes);
    ASSERT_LE(layout.total_bytes, tma::shared_budget);
  });
}

TEST(TmaLayout, NoSlabStartsInsideASwizzlePattern) {
  constexpr int pattern_bytes = 8 * slab_bytes;
  static_assert(Pipeline::barrier_bytes % pattern_bytes == 0);
  for_each_layout([](const Config& config, const Descriptor& weight, const tma::Layout& layout) {
    ASSERT_EQ(layout.slabs * slab_k(weight.dtype), config.tile_k);
    ASSERT_EQ(layout.token_offset % pattern_bytes, 0);
    ASSERT_GE(layout.token_offset, layout.weight_bytes);
    ASSERT_EQ((layout.stage_bytes - layout.token_offset) % (layout.slabs * pattern_bytes), 0);
    if (weight.is_packed()) return;  // Bricks are not swizzled.
    ASSERT_EQ(layout.weight_bytes % (layout.slabs * pattern_bytes), 0);
    // Across K, a box of the weight is a whole warpgroup's columns.
    ASSERT_TRUE(config.b_reach == Reach::along_k || config.tile_n % tma::group_n == 0);
  });
}

TEST(TmaLayout, NoWarpgroupReadsPastTheAllocation) {
  for_each_layout([](const Config& config, const Descriptor& weight, const tma::Layout& layout) {
    if (weight.is_packed()) {  // A warp past the tile reads its first strip.
      ASSERT_EQ(layout.weight_bytes,
                weight.encoding
                    ? BrickGrid(f16, weight.encoding->bytes(), config.tile_n, config.tile_k).bytes()
                    : sparse::Bricks(weight.dtype, config.tile_n, config.tile_k).bytes());
      return;
    }
    const int last_stage = layout.end() - layout.stage_bytes;
    const int last_slab = last_stage + (layout.slabs - 1) * config.tile_n * slab_bytes;
    ASSERT_LE(last_slab + round_up(config.tile_n, tma::group_n) * slab_bytes, layout.total_bytes);
  });
}

TEST(TmaLayout, TheReductionBufferNeitherOverflowsNorMeetsTheStagesUnannounced) {
  for_each_layout([](const Config& config, const Descriptor&, const tma::Layout& layout) {
    const int slots =
        Deal::slots(ceil_div(config.tile_n, fragment_n), config.tile_m / fragment_m, config.split);
    ASSERT_EQ(layout.reduction_offset % 16, 0);
    ASSERT_GE(layout.reduction_offset,
              layout.reduction_reuses_stages() ? Pipeline::barrier_bytes : layout.end());
    ASSERT_LE(layout.reduction_offset + slots * fragment_bytes, layout.total_bytes);
  });
}

}  // namespace
}  // namespace tilewright::test
