// `explain` and the log must tell the truth about what runs.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <string>

#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "support/child.hpp"
#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

void expect_coherent(const Explanation& explanation, DType accumulate = f32) {
  ASSERT_FALSE(explanation.candidates.empty());
  EXPECT_FALSE(explanation.device.empty());
  EXPECT_EQ(explanation.kernel, explanation.candidates.front().kernel);
  EXPECT_EQ(explanation.accumulate, accumulate);
  EXPECT_TRUE(std::ranges::is_sorted(explanation.candidates, {}, &Candidate::predicted_us));
  const std::set<std::string> bounds{"memory", "cache", "compute", "latency"};
  std::set<std::string> names;
  for (const Candidate& candidate : explanation.candidates) {
    ASSERT_TRUE(names.insert(candidate.kernel).second) << candidate.kernel;
    ASSERT_TRUE(std::isfinite(candidate.predicted_us) && candidate.predicted_us > 0)
        << candidate.kernel << " takes " << candidate.predicted_us;
    ASSERT_TRUE(bounds.contains(candidate.bound)) << candidate.bound;
    ASSERT_EQ(candidate.accumulate, accumulate);
  }
}

TEST(Queries, NoShapeBreaksTheSelectorsArithmetic) {
  std::mt19937 random(1);
  Deck<int> sizes({1, 2, 8, 16, 17, 63, 64, 65, 1536, 2752, 4096, 14688, 50257, 1 << 20});
  Deck<Precision> precisions(all_precisions());
  Deck<const char*> layouts({"rc", "rr", "cc", "cr"});
  Deck<int> batches({1, 1, 1, 3, 1000});
  for (const char* device : {"h100", "cpu"}) {
    expect_coherent(explain({.m = 64, .n = 1536, .k = 14688, .device = device}));
    for (int i = 0; i < 600 && !HasFailure(); ++i) {
      const auto [dtype, hints] = precisions.deal(random);
      const Query query{.m = sizes.deal(random),
                        .n = sizes.deal(random),
                        .k = sizes.deal(random),
                        .dtype = dtype,
                        .layout = layouts.deal(random),
                        .batch = batches.deal(random),
                        .hints = hints,
                        .device = device,
                        .sparse = i % 3 == 0 && dtype != f32};
      SCOPED_TRACE(testing::Message()
                   << query.batch << " of " << query.m << 'x' << query.n << 'x' << query.k << ' '
                   << query.layout << (query.sparse ? " 2:4" : "") << " on " << device);
      expect_coherent(explain(query), hints.accumulate);
    }
  }
}

TEST(Queries, NoWorkspaceExceedsTheRepackedOperandsBy64Megabytes) {
  std::mt19937 random(1);
  Deck<std::int64_t> sizes({1, 16, 64, 127, 128, 768, 2048, 4095, 4096, 8192, 50257, 1 << 17});
  Deck<Precision> precisions(all_precisions());
  Deck<std::string> layouts({"rc", "rc", "rr", "cc", "cr"});
  Deck<int> batches({1, 1, 1, 8, 256});
  for (int i = 0; i < 600; ++i) {
    const auto [dtype, hints] = precisions.deal(random);
    const std::string layout = layouts.deal(random);
    const Query query{.m = sizes.deal(random),
                      .n = sizes.deal(random),
                      .k = sizes.deal(random),
                      .dtype = dtype,
                      .layout = layout,
                      .batch = batches.deal(random),
                      .hints = hints,
                      .device = "h100",
                      .sparse = i % 3 == 0 && dtype != f32};
    // Every kernel reads an input that lies along K in aligned lines. A copy may pad its lines.
    const std::int64_t line = query.k * size_of(dtype);
    const std::int64_t lines = (layout[0] == 'r' && line % 16 == 0 ? 0 : query.m) +
                               (query.sparse || (layout[1] == 'c' && line % 16 == 0) ? 0 : query.n);
    const auto limit = (query.batch * lines * round_up(line, 128)) + 64'000'000;
    for (const Candidate& candidate : explain(query).candidates) {
      ASSERT_LE(candidate.workspace_bytes, static_cast<std::size_t>(limit))
          << candidate.kernel << " on " << query.batch << " of " << query.m << 'x' << query.n << 'x'
          << query.k << ' ' << name_of(dtype) << ' ' << layout;
    }
  }
}

TEST(Queries, SkinnyProductsDoNotFallToTheGeneralKernel) {
  for (const char* layout : {"rc", "rr", "cc", "cr"}) {
    for (const int tokens : {8, 16, 64}) {
      for (const auto& [m, n] : {std::pair(2752, tokens), std::pair(tokens, 2752)}) {
        const std::string choice =
            explain({.m = m, .n = n, .k = 4096, .layout = layout, .device = "h100"}).kernel;
        EXPECT_NE(kernel_named(choice).family, "general") << m << 'x' << n << ' ' << layout;
      }
    }
  }
}

TEST(Queries, NoTypeOrOddSizeFallsToTheGeneralKernel) {
  for (const auto& [dtype, hints] : all_precisions()) {
    for (const int size : {4095, 4096}) {
      const Explanation plan = explain(
          {.m = size, .n = size, .k = size, .dtype = dtype, .hints = hints, .device = "h100"});
      const Kernel& kernel = kernel_named(plan.kernel);
      EXPECT_NE(kernel.family, "general") << size << ' ' << name_of(dtype);
      EXPECT_EQ(kernel.rounds_to_tf32, hints.tf32) << plan.kernel;
    }
  }
}

TEST(Queries, NoTileIsGivenTheWrongWayRound) {
  // With one column, it is canonical form that exchanges the sides, and not the kernel.
  for (const auto& [m, n] : {std::pair(16, 4096), std::pair(4096, 16), std::pair(4096, 1)}) {
    int skinny = 0;
    for (const Candidate& each :
         explain({.m = m, .n = n, .k = 4096, .device = "h100"}).candidates) {
      const Kernel& kernel = kernel_named(each.kernel);
      ASSERT_EQ(each.tile_m, each.transposed ? kernel.tile_n : kernel.tile_m) << each.kernel;
      ASSERT_EQ(each.tile_n, each.transposed ? kernel.tile_m : kernel.tile_n) << each.kernel;
      if (!kernel.max_m) continue;
      ASSERT_EQ(each.transposed, n < m) << each.kernel << " on " << m << 'x' << n;
      ++skinny;
    }
    EXPECT_GT(skinny, 0);
  }
}

TEST(SparseQueries, NoCandidateIsForTheOtherKindOfWeight) {
  for (const bool sparse : {false, true}) {
    for (const auto& [dtype, hints] : precisions_for(true)) {
      const Query query{.m = 16,
                        .n = 512,
                        .k = 4096,
                        .dtype = dtype,
                        .hints = hints,
                        .device = "h100",
                        .sparse = sparse};
      for (const Kernel& kernel : best_of_each_kind(explain(query))) {
        EXPECT_TRUE(sparse ? kernel.takes_sparse : kernel.takes_dense) << kernel.name;
      }
    }
  }
}

TEST(SparseQueries, NoTypeWithASparseKernelFallsToTheGeneralOneOrLosesOnAFewTokens) {
  std::set<DType> dtypes;
  for (const Kernel& kernel : catalog()) {
    if (!kernel.takes_dense) dtypes.insert(kernel.dtypes.begin(), kernel.dtypes.end());
  }
  ASSERT_FALSE(dtypes.empty()) << "the catalog has no sparse kernel";
  for (const DType dtype : dtypes) {
    for (const int tokens : {1, 16, 129, 4095}) {
      for (const char* layout : {"rc", "cc"}) {
        const Query query{.m = tokens,
                          .n = 14335,
                          .k = 4098,
                          .dtype = dtype,
                          .layout = layout,
                          .device = "h100",
                          .sparse = true};
        EXPECT_NE(family_of(explain(query).kernel), "general") << tokens << ' ' << name_of(dtype);
      }
    }
    // Reading the weight takes all the time, and there is less of it.
    EXPECT_GT(sparse::speedup({.m = 8, .n = 28672, .k = 4096, .dtype = dtype, .device = "h100"}),
              1);
  }
}

TEST(SparseQueries, TheLayoutOfBPlaysNoPart) {
  Query query{.m = 16, .n = 2751, .k = 4096, .device = "h100", .sparse = true};
  const Explanation expected = explain(query);
  query.layout = "rr";
  EXPECT_EQ(explain(query).kernel, expected.kernel);
  EXPECT_EQ(explain(query).predicted_us, expected.predicted_us);
}

TEST(SparseQueries, SpeedupDoesNotDisagreeWithExplain) {
  for (const char* device : {"h100", "cpu"}) {
    for (const auto& [dtype, hints] : precisions_for(true)) {
      for (const int tokens : {1, 16, 512, 8192}) {
        const Query dense{
            .m = tokens, .n = 2752, .k = 4096, .dtype = dtype, .hints = hints, .device = device};
        Query packed = dense;
        packed.sparse = true;
        const double ratio = explain(dense).predicted_us / explain(packed).predicted_us;
        EXPECT_DOUBLE_EQ(sparse::speedup(dense), ratio);
        EXPECT_DOUBLE_EQ(sparse::speedup(packed), ratio);
      }
    }
  }
}

TEST(SparseQueries, SpeedupDoesNotChargeTheDenseProductAWeightForEachOfABatch) {
  EXPECT_DOUBLE_EQ(sparse::speedup({.m = 2, .n = 4096, .k = 4096, .batch = 8, .device = "h100"}),
                   sparse::speedup({.m = 16, .n = 4096, .k = 4096, .device = "h100"}));
}

TEST(SparseQueries, SpeedupDoesNotDivideByZeroForAnEmptyProduct) {
  for (const auto size : {&Query::m, &Query::n, &Query::k, &Query::batch}) {
    Query query{.m = 16, .n = 64, .k = 64, .device = "h100"};
    query.*size = 0;
    EXPECT_NEAR(sparse::speedup(query), 1, 0.01);
  }
}

DENSE_AND_SPARSE_SUITE(Explain);

TEST_P(Explain, NoListedCandidateFailsToRunOrMisstatesItsWorkspace) {
  for (const Product& product : typical_products()) {
    Trial trial(product, device());
    const Explanation explanation = trial.plan();
    expect_coherent(explanation);
    EXPECT_EQ(trial.output().written(), "");
    for (const Candidate& candidate : explanation.candidates) {
      if (family_has_failed(candidate.kernel)) continue;
      EXPECT_TRUE(trial.run(candidate.kernel));
      ASSERT_EQ(trial.options.workspace.size(), candidate.workspace_bytes) << candidate.kernel;
    }
  }
}

TEST_P(Explain, TheCallDoesNotRunAnotherKernelThanItNames) {
  for (Product product : typical_products()) {
    product.values = reals;  // Rounding then shows the order of the sum.
    product.out_dtype = f32;
    const Trial chosen(product, device());
    Trial forced(product, device());
    forced.force(chosen.plan().kernel);
    chosen.launch();
    forced.launch();
    EXPECT_EQ(differing_bits(chosen.d, forced.d), "") << describe(forced);
    EXPECT_TRUE(chosen.check());
  }
}

TEST_P(Explain, AQueryDoesNotDisagreeWithRealOperands) {
  const Trial trial(as_tested({.m = 2752, .n = 16, .k = 256, .dtype = bf16}), device());
  const Explanation expected = trial.plan();
  const Explanation found = explain({.m = 2752,
                                     .n = 16,
                                     .k = 256,
                                     .dtype = bf16,
                                     .device = device() == host ? "cpu" : "",
                                     .sparse = is_sparse()});
  EXPECT_EQ(found.kernel, expected.kernel);
  EXPECT_EQ(found.device, expected.device);
  EXPECT_EQ(found.predicted_us, expected.predicted_us);
  EXPECT_EQ(found.candidates.size(), expected.candidates.size());
}

TEST_P(Explain, RowsThatShareAWeightDoNotRunAsSeparateProducts) {
  for (const int rows : {16, 1024}) {
    const Explanation single = Trial(as_tested({.m = rows, .n = 72, .k = 264}), device()).plan();
    for (const Layout& weight : {Layout{.order = Order::columns, .shared = true},
                                 Layout{.order = Order::columns, .batch_step = 0}}) {
      Trial batch(as_tested({.m = 1, .n = 72, .k = 264, .batch = rows, .b = weight}), device());
      EXPECT_EQ(batch.plan().kernel, single.kernel);
      EXPECT_EQ(batch.plan().predicted_us, single.predicted_us);
      EXPECT_TRUE(batch.run());
    }
  }
}

std::string log_of(const Trial& trial) {
  testing::internal::CaptureStderr();
  trial.launch();
  return testing::internal::GetCapturedStderr();
}

TEST_P(Explain, TheLogNeitherMissesNorRepeatsAProblem) {
  in_child_process("TILEWRIGHT_LOG", "1", [] {
    const Trial first(as_tested({.m = 16, .n = 72, .k = 264}), device());
    const Trial second({.m = 16, .n = 72, .k = 512, .dtype = bf16}, device());
    const std::string line = log_of(first);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, is_sparse() ? "x264 f16" : "16x72x264 f16", line);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, first.plan().kernel, line);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "16x72x512 bf16", log_of(second));
    EXPECT_EQ(line.find("2:4") != std::string::npos, is_sparse()) << line;
    EXPECT_EQ(log_of(first), "");
    EXPECT_TRUE(first.check());
  });
}

TEST(Log, IsNotOnUnasked) {
  in_child_process("TILEWRIGHT_LOG", "0", [] { EXPECT_EQ(log_of(Trial({}, host)), ""); });
}

TEST(Queries, NoTiledKernelHidesThatItTransposes) {
  const Explanation plan = explain({.m = 192, .n = 128, .k = 192, .batch = 149, .device = "h100"});
  int transposed = 0;
  for (const Candidate& each : plan.candidates) {
    if (!each.kernel.starts_with("wgmma")) continue;
    EXPECT_EQ(each.transposed, each.kernel.ends_with("_t")) << each.kernel;
    transposed += each.transposed ? 1 : 0;
  }
  EXPECT_GT(transposed, 0);
}

}  // namespace
}  // namespace tilewright::test
