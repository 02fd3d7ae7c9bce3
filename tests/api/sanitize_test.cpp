// A subset that is small enough for memcheck, racecheck and synccheck:
//
//   compute-sanitizer --tool memcheck --padding 256 tilewright_tests --gtest_filter='Sanitize*'
//
// Each operand has an allocation of exactly its size, so that memcheck sees any overrun.
#include <algorithm>
#include <random>

#include "core/dtype.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

FAMILY_SUITE(SanitizeFamily);

TEST_P(SanitizeFamily, NoRaggedEdgeOrTurnOfTheRingTouchesWhatItShouldNot) {
  std::mt19937 random(1);
  Deck<Epilogue> epilogues(assorted_epilogues());
  Deck<Layout> outputs(assorted_outputs());
  for (const Kernel& kernel : representatives(GetParam())) {
    Deck<DType> dtypes(kernel.dtypes);
    Deck<int> heights({kernel.min_m, std::max(kernel.min_m, kernel.max_m.value_or(100) - 1)});
    int count = 0;
    for (const Order a : {Order::rows, Order::columns}) {
      for (const Order b : orders_of_b(kernel)) {
        for (const bool wraps : {true, false}) {
          const int m = heights.deal(random);
          const Product product{.m = m,
                                .n = std::max(m, kernel.tile_n) + 3,
                                .k = depth_of(kernel, wraps ? kernel.stages + 2 : 1) - 5,
                                .batch = wraps ? 1 : 2,
                                .dtype = dtypes.deal(random),
                                .a = {.order = a},
                                .b = {.order = b, .constant = random() % 2 == 0},
                                .d = outputs.deal(random),
                                .epilogue = epilogues.deal(random),
                                .tight = true};
          ASSERT_TRUE(
              Trial(++count % 3 == 0 ? mirrored(product) : product, any_gpu).run(kernel.name));
        }
      }
    }
  }
}

using SanitizeViews = OnGpu;

TEST_F(SanitizeViews, NoOddLayoutIsReadPastItsEnds) {
  for (const DType dtype : {f16, bf16, f32}) {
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
                            .epilogue = {.beta = 1, .c = layout, .bias = layout},
                            .tight = true};
      EXPECT_TRUE(Trial(product, any_gpu).run());
    }
  }
}

TEST_F(SanitizeViews, TheLibrarysOwnWorkspaceIsNeitherTooSmallNorFreedEarly) {
  Product product = typical_products().front();
  product.own_workspace = false;
  product.tight = true;
  EXPECT_TRUE(Trial(product, any_gpu).run_contenders());
}

}  // namespace
}  // namespace tilewright::test
