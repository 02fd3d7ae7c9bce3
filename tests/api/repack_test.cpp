// Inputs that reach a family only through a copy in the workspace.
#include <algorithm>
#include <random>
#include <tuple>
#include <vector>

#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

/// Between them, every way of reading an input, and inputs that need no copy.
std::vector<Layout> assorted_inputs() {
  std::vector<Layout> all;
  for (const Order order : {Order::rows, Order::columns}) {
    all.insert(all.end(), {{.order = order},
                           {.order = order, .packed = true, .constant = true},
                           {.order = order, .pad = 2, .gap = 3, .offset = 1},
                           {.order = order, .offset = 3, .shared = true},
                           {.order = order, .packed = true, .row_step = -1, .batch_step = -1},
                           {.order = order, .row_step = 2, .col_step = -3},
                           {.order = order, .row_step = 0}});
  }
  return all;
}

// The name puts it among the tests that run under memcheck: see sanitize_test.cpp.
FAMILY_SUITE(SanitizeBoundsOfInputs);

TEST_P(SanitizeBoundsOfInputs, NoLayoutIsRefusedMisreadOrReadPastItsEnds) {
  std::mt19937 random(1);
  Deck<Kernel> kernels(representatives(GetParam()));
  Deck<Layout> b_layouts(assorted_inputs());
  for (const Layout& a : assorted_inputs()) {
    const Kernel kernel = kernels.deal(random);
    Product product{.m = kernel.max_m.value_or(std::max(kernel.min_m, 132)) - 1,
                    .n = 263,
                    .k = depth_of(kernel, 1) + 517,
                    .batch = 2,
                    .dtype = kernel.dtypes[random() % kernel.dtypes.size()],
                    .a = a,
                    .b = b_layouts.deal(random),
                    .tight = true};
    if (is_tiny(kernel)) std::tie(product.m, product.n, product.k) = std::tuple(21, 13, 37);
    if (const std::vector<Coding> codings = codings_of(kernel); !codings.empty()) {
      product.coding = codings[random() % codings.size()];
    } else if (!kernel.takes_dense) {
      product.sparsity = Sparsity::packed;
    }
    // Rows that share B are folded into one taller product, unless gaps break their spacing.
    product.d.gap = 8;
    Trial trial(product, any_gpu);
    trial.options.hints.tf32 = kernel.rounds_to_tf32;
    EXPECT_TRUE(trial.run(kernel.name));
  }
}

using SanitizeRepack = OnGpu;

// Only a copy that turns an input passes through shared memory.
TEST_F(SanitizeRepack, NoElementSizeRacesAsItIsTurned) {
  constexpr Layout across_k{.packed = true, .offset = 1};
  for (const DType dtype : {e4m3, f16, f32}) {
    Trial trial({.m = 3,
                 .n = 9,
                 .k = 131,
                 .dtype = dtype,
                 .hints = {.tf32 = true},
                 .a = {.order = Order::columns, .offset = 1},
                 .b = across_k},
                any_gpu);
    const std::vector<Candidate> candidates = trial.plan().candidates;
    const auto repacks = std::ranges::find_if(candidates, [](const Candidate& candidate) {
      return candidate.workspace_bytes > 0 &&
             Kind(kernel_named(candidate.kernel)).schedule == Kind::Schedule::whole;
    });
    if (repacks == candidates.end()) continue;  // This GPU reads the type as it lies.
    EXPECT_TRUE(trial.run(repacks->kernel));
  }
}

}  // namespace
}  // namespace tilewright::test
