// Fitting and learning, on times that a known profile makes up.
#include "select/fit.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "api/internal.hpp"
#include "select/catalog.hpp"
#include "select/profile_file.hpp"
#include "select/query.hpp"
#include "select/select.hpp"
#include "views.hpp"

namespace tilewright::test {
namespace {

using inspect::Measured;

/// What a configuration's true time is, over its predicted one.
using Effect = double (*)(const Config&);

double no_effect(const Config&) { return 1; }

/// The formula has no constant for this.
double slow_tall_tiles(const Config& config) { return config.tile_m == 128 ? 1.35 : 1; }

Profile unfitted() { return derive_profile(profile_named("h100")); }

/// The 25 best candidates of each product. All but a few are of the wgmma design.
std::vector<Measured> measure(int products, const Profile& truth, Effect effect, Dice& dice) {
  const auto side = [&](int bits) { return 64 * dice.between(4, 1 << dice.between(3, bits)); };
  std::vector<Measured> all(products);
  for (auto& [query, timings] : all) {
    query = {.m = side(6), .n = side(7), .k = side(7)};
    for (const Plan& plan : rank(product_of(query).problem, truth)) {
      if (timings.size() == 25) break;
      timings.push_back({plan.config->name(), plan.estimate.us * effect(*plan.config)});
    }
  }
  return all;
}

std::vector<Sweep> sweeps_of(const std::vector<Measured>& all) {
  std::vector<Sweep> sweeps;
  for (const auto& [query, timings] : all) {
    Sweep& sweep = sweeps.emplace_back(Sweep{product_of(query).problem, {}});
    for (const auto& [kernel, us] : timings) sweep.timings.push_back({find_config(kernel), us});
  }
  return sweeps;
}

Accuracy accuracy_with(const Constants& constants, const std::vector<Sweep>& sweeps) {
  Profile profile = unfitted();
  profile.constants = constants;
  return accuracy_of(profile, sweeps);
}

auto corrected_designs(const Constants& constants) {
  return design_count - std::ranges::count_if(constants.corrections, &Correction::empty);
}

TEST(Accuracy, JudgesNothingButTheChoice) {
  const Problem problem = product_of({.m = 512, .n = 512, .k = 512}).problem;
  const std::vector<Plan> plans = rank(problem, unfitted());
  const double predicted_us = plans.front().estimate.us;
  const auto sweep = [&](double chosen, double rival) {
    return Sweep{problem,
                 {{plans.back().config, rival * predicted_us},
                  {plans.front().config, chosen * predicted_us}}};
  };
  const Accuracy accuracy = accuracy_with({}, {sweep(1, 9), sweep(2, 0.25), sweep(1.25, 9)});
  EXPECT_NEAR(accuracy.mean_share, 0.5, 1e-9);
  EXPECT_NEAR(accuracy.worst_share, 0.125, 1e-9);
  EXPECT_NEAR(accuracy.median_error, 0.2, 1e-9);
}

TEST(Fit, IsNotStuckAtWrongConstants) {
  Dice dice;
  Profile truth = unfitted();
  for (const Constants::Named& each : truth.constants.named()) {
    *each.value *= dice.one_of({0.6F, 0.75F, 1.3F, 1.6F});
  }
  const std::vector<Sweep> seen = sweeps_of(measure(40, truth, no_effect, dice));
  const std::vector<Sweep> unseen = sweeps_of(measure(40, truth, no_effect, dice));
  ASSERT_GT(accuracy_with({}, unseen).median_error, 0.1);

  const Constants fitted = fit(unfitted(), seen);
  EXPECT_LT(accuracy_with(fitted, unseen).median_error, 0.02);
  EXPECT_GT(accuracy_with(fitted, unseen).mean_share, 0.995);
  EXPECT_EQ(fitted.fp8_share, Constants().fp8_share);  // No timing bears on it.
}

TEST(Learning, DoesNotMissAPlantedEffect) {
  Dice dice;
  const std::vector<Sweep> seen = sweeps_of(measure(100, unfitted(), slow_tall_tiles, dice));
  const std::vector<Sweep> unseen = sweeps_of(measure(40, unfitted(), slow_tall_tiles, dice));
  ASSERT_LT(accuracy_with({}, unseen).mean_share, 0.97);

  const Constants learned = learn_corrections(unfitted(), seen);
  EXPECT_GT(accuracy_with(learned, unseen).mean_share, 0.995);
  EXPECT_LT(accuracy_with(learned, unseen).median_error, 0.02);
  EXPECT_EQ(corrected_designs(learned), 1);
  EXPECT_EQ(corrected_designs(learn_corrections(unfitted(), unseen)), 0);  // Too few timings.
}

TEST(Tuning, KeepsNoCorrectionThatLosesOnHeldOutProducts) {
  Dice dice;
  const std::vector<Measured> seen = measure(100, unfitted(), slow_tall_tiles, dice);
  const auto corrected_if_held_out_have = [&](Effect effect) {
    const inspect::Tuning tuning =
        inspect::tune(spell_gpu(unfitted()), seen, measure(40, unfitted(), effect, dice), {});
    return corrected_designs(parse_profile(tuning.profile, "tuned").profile.constants);
  };
  EXPECT_EQ(corrected_if_held_out_have(slow_tall_tiles), 1);
  EXPECT_EQ(corrected_if_held_out_have(no_effect), 0);
}

}  // namespace
}  // namespace tilewright::test
