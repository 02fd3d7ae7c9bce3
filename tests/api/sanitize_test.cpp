// A subset that is small enough for memcheck, racecheck and synccheck:
//
//   compute-sanitizer --tool memcheck --padding 256 tilewright_tests --gtest_filter='Sanitize*'
//
// Each operand has an allocation of exactly its size, so that memcheck sees any overrun.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/dtype.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

FAMILY_SUITE(SanitizeFamily);

testing::AssertionResult is_right_when_tight(Product product, const Kernel& kernel) {
  product.tight = true;
  return Trial(product, any_gpu).run(kernel.name);
}

/// Just over one tile each way, or as high as the configuration goes.
Product ragged_sizes(const Kernel& kernel, bool is_tall, int steps) {
  const int tall = kernel.max_m ? *kernel.max_m - 1 : kernel.tile_m + 5;
  const int m = std::max(kernel.min_m, is_tall ? tall : 1);
  return {.m = m,
          .n = std::max<std::int64_t>(least_width(m), kernel.tile_n) + 3,
          .k = depth_of(kernel, steps) - 5};
}

TEST_P(SanitizeFamily, NoRaggedEdgeOrTurnOfTheRingTouchesWhatItShouldNot) {
  const std::vector<Kernel> kernels = representatives(GetParam());
  Dealer dealer(kernels.front());
  // At least enough to deal every precision with every layout.
  for (std::size_t i = 0; i < std::max<std::size_t>(kernels.size(), 8); ++i) {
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

TEST_P(SanitizeFamily, ABlocksNextTileDoesNotDisturbItsLast) {
  const Kernel kernel = representatives(GetParam()).front();
  const Product product{.m = kernel.min_m + 1,
                        .n = kernel.min_m + 8,
                        .k = depth_of(kernel, 1),
                        .batch = gpu_attribute(cudaDevAttrMultiProcessorCount) + 3};
  EXPECT_TRUE(is_right_when_tight(Dealer(kernel).dress_plainly(product), kernel));
}

using SanitizeViews = OnGpu;

TEST_F(SanitizeViews, NoOddLayoutIsReadPastItsEnds) {
  for (const DType dtype : all_dtypes) {
    for (const Layout& layout :
         {Layout{.packed = true, .offset = 1}, Layout{.order = Order::columns, .packed = true},
          Layout{.row_step = -1, .col_step = -2, .batch_step = -1}}) {
      const Product product{.m = 7,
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
    }
  }
}

TEST_F(SanitizeViews, TheLibrarysOwnWorkspaceIsNeitherTooSmallNorFreedEarly) {
  Product product = typical_products().back();
  product.own_workspace = false;
  product.tight = true;
  EXPECT_TRUE(Trial(product, any_gpu).run_contenders());
}

}  // namespace
}  // namespace tilewright::test
