// Every configuration of the catalog, forced over sizes that follow from its own tiles.
#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "support/fixtures.hpp"
#include "support/sweep.hpp"

namespace tilewright::test {
namespace {

FAMILY_SUITE(Catalog);

testing::AssertionResult survives_its_edges(const Kernel& kernel) {
  for (const Product& product : edge_products(kernel)) {
    Trial trial(product, any_gpu);
    testing::AssertionResult result = trial.run(kernel.name);
    if (!result) return result;
    if (const std::string ran = trial.plan().kernel; ran != kernel.name) {
      return testing::AssertionFailure() << ran << " stood in for " << describe(trial);
    }
  }
  return testing::AssertionSuccess();
}

TEST_P(Catalog, NoConfigurationBreaksAtAnEdgeOfItsTilesRingOrSplit) {
  int failures = 0;
  for (const Kernel& kernel : runnable(GetParam())) {
    const testing::AssertionResult result = survives_its_edges(kernel);
    EXPECT_TRUE(result);
    if (!result) ++failures;
    ASSERT_LT(failures, 6) << "The rest of the family is not tried.";
  }
}

// The other suites reach a family through `typical_products`, and would not notice missing one.
TEST_P(Catalog, NoKindOfKernelEscapesTheTypicalProducts) {
  std::set<std::pair<std::string, bool>> reached;
  for (const Product& product : typical_products()) {
    for (const Kernel& kernel : best_of_each_kind(Trial(product, any_gpu).plan())) {
      reached.emplace(kernel.family, kernel.split > 1);
    }
  }
  for (const Kernel& kernel : representatives(GetParam())) {
    EXPECT_TRUE(reached.contains({kernel.family, kernel.split > 1})) << kernel.name;
  }
}

TEST(CatalogEntries, NoneSharesANameOrLacksAField) {
  ASSERT_FALSE(catalog().empty());
  std::set<std::string> names;
  for (const Kernel& kernel : catalog()) {
    SCOPED_TRACE(kernel.name);
    EXPECT_TRUE(names.insert(kernel.name).second);
    EXPECT_FALSE(kernel.family.empty() || kernel.dtypes.empty() || kernel.architectures.empty());
    EXPECT_GE(std::min({kernel.min_m, kernel.tile_m, kernel.tile_n, kernel.tile_k, kernel.stages,
                        kernel.split, kernel.threads}),
              1);
    EXPECT_GE(kernel.max_m.value_or(kernel.min_m), kernel.min_m);
  }
}

using Portability = OnGpu;

// The sweep leaves out what this GPU cannot run, which must not hide a kernel that failed to load.
TEST_F(Portability, NoCandidateIsMissingFromTheBinary) {
  for (const Product& product : typical_products()) {
    for (const Candidate& candidate : Trial(product, any_gpu).plan().candidates) {
      EXPECT_GT(inspect::registers(candidate.kernel).value_or(0), 0) << candidate.kernel;
    }
  }
}

}  // namespace
}  // namespace tilewright::test
