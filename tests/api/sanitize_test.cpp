// The tests that `scripts/gpu-check sanitize` runs under compute-sanitizer.
//
// Racecheck pays for every access to shared memory, and one block has the same hazards as many. So
// it leaves out the `SanitizeBounds` suites, which have several ragged tiles and give each operand
// an allocation of exactly its size, for memcheck to see any overrun.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "core/dtype.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

FAMILY_SUITE(SanitizeBounds);

testing::AssertionResult is_right_when_tight(Product product, const Kernel& kernel) {
  product.tight = true;
  return Trial(product, any_gpu).run(kernel.name);
}

/// Just over one tile each way, or as high as the configuration goes.
Product ragged_sizes(const Kernel& kernel, bool is_tall, int steps) {
  if (is_tiny(kernel)) return {.m = is_tall ? 21 : 1, .n = 19, .k = (9 * steps) + 2, .batch = 601};
  const int tall = kernel.max_m ? *kernel.max_m - 1 : kernel.tile_m + 5;
  const int m = std::max(kernel.min_m, is_tall ? tall : 1);
  return {.m = m,
          .n = std::max<std::int64_t>(least_width(kernel, m), kernel.tile_n) + 3,
          .k = depth_of(kernel, steps) - 5};
}

TEST_P(SanitizeBounds, NoRaggedEdgeOrTurnOfThePipelineTouchesWhatItShouldNot) {
  const std::vector<Kernel> kernels = representatives(GetParam());
  Dealer dealer(kernels.front());
  for (std::size_t i = 0; i < std::max(kernels.size(), dealer.variety() / 2); ++i) {
    const Kernel& kernel = kernels[i % kernels.size()];
    // Stream-K shares a tile only if it has steps enough.
    const Product deep = ragged_sizes(kernel, i % 3 != 1, kernel.stream_k ? 9 : kernel.stages + 2);
    Product batched = ragged_sizes(kernel, i % 3 != 0, 1);
    batched.batch = 2;
    const bool is_even = i % 2 == 0;
    ASSERT_TRUE(is_right_when_tight(dealer.dress(is_even ? batched : deep), kernel));
    ASSERT_TRUE(is_right_when_tight(dealer.dress_plainly(is_even ? deep : batched), kernel));
    if (i % 4 != 0) continue;
    ASSERT_TRUE(is_right_when_tight(dealer.dress_unaligned(batched), kernel));
  }
}

FAMILY_SUITE(SanitizeHazards);

testing::AssertionResult is_right_alone(const Product& product, const Kernel& kernel) {
  // Packing has tests of its own.
  return Trial(product.packed_on_host(), any_gpu).run(kernel.name);
}

/// The least work that shows how the configuration's kind uses shared memory.
Product least_sizes(const Kernel& kernel) {
  // Three shares of two tiles, one of which has a part of each.
  if (kernel.stream_k) return sizes_for(kernel, 2 * kernel.cluster_m * kernel.cluster_n, 7);
  // A split runs the same main loop as a whole tile, which turns the pipeline.
  return sizes_for(kernel, 1, kernel.split > 1 ? 1 : kernel.stages + 2);
}

TEST_P(SanitizeHazards, NoTurnOfThePipelineReductionOrStoreRaces) {
  const std::vector<Kernel> kernels = representatives(GetParam());
  Dealer dealer(kernels.front());
  for (std::size_t i = 0; i < std::max(kernels.size(), dealer.variety()); ++i) {
    const Kernel& kernel = kernels[i % kernels.size()];
    const Product sizes = least_sizes(kernel);
    const bool is_plain = ((i % kernels.size()) + (i / kernels.size())) % 2 == 0;
    ASSERT_TRUE(
        is_right_alone(is_plain ? dealer.dress_plainly(sizes) : dealer.dress(sizes), kernel));
  }
}

/// Those whose blocks take one tile after another.
std::vector<std::string> persistent_families() {
  std::vector<std::string> names = families();
  std::erase_if(names, [](const std::string& name) { return !name.starts_with("wgmma"); });
  return names;
}

TILEWRIGHT_SUITE(SanitizePersistent, OnEachFamily, testing::ValuesIn(persistent_families()));

TEST_P(SanitizePersistent, ABlocksNextTileDoesNotDisturbItsLast) {
  // The smallest tile of those that have an SM to themselves, and use all their buffers for D.
  const Kernel kernel = std::ranges::min(runnable(GetParam()), {}, [](const Kernel& each) {
    return std::tuple(std::min(each.tile_m, each.tile_n) < 128, Kind(each),
                      each.tile_m * each.tile_n);
  });
  const Product sizes{
      .m = 8, .n = 8, .k = 16, .batch = gpu_attribute(cudaDevAttrMultiProcessorCount) + 1};
  EXPECT_TRUE(is_right_alone(Dealer(kernel).dress_plainly(sizes), kernel));
}

using SanitizeBoundsOfViews = OnGpu;

TEST_F(SanitizeBoundsOfViews, NoOddLayoutIsReadPastItsEnds) {
  for (const DType dtype : all_dtypes) {
    for (const Layout& layout :
         {Layout{.packed = true, .offset = 1}, Layout{.order = Order::columns, .packed = true},
          Layout{.row_step = -1, .col_step = -2, .batch_step = -1}}) {
      Product product{.m = 7,
                      .n = 67,
                      .k = 35,
                      .batch = 2,
                      .dtype = dtype,
                      .a = layout,
                      .b = layout,
                      .d = layout,
                      .epilogue = {.beta = 1,
                                   .c = layout,
                                   .bias = layout,
                                   .scale_a = layout,
                                   .scale_b = layout},
                      .tight = true};
      EXPECT_TRUE(Trial(product, any_gpu).run());
      if (dtype == f32) continue;
      product.sparsity = Sparsity::packed;
      EXPECT_TRUE(Trial(product, any_gpu).run());
    }
  }
}

TEST_F(SanitizeBoundsOfViews, TheLibrarysOwnWorkspaceIsNeitherTooSmallNorFreedEarly) {
  // These are the unaligned ones.
  for (Product product : {typical_dense_products().back(), typical_sparse_products().back()}) {
    product.own_workspace = false;
    product.tight = true;
    EXPECT_TRUE(Trial(product, any_gpu).run_contenders());
  }
}

}  // namespace
}  // namespace tilewright::test
