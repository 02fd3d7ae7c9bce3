// Fitting and learning, on times that a known profile makes up.
#include "tune/fit.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "select/pins.hpp"
#include "select/profile_file.hpp"
#include "select/query.hpp"
#include "select/select.hpp"
#include "views.hpp"

namespace tilewright::test {
namespace {

using cli::Dataset;
using cli::Measured;

/// What a configuration's true time is, over its predicted one.
using Effect = double (*)(const Config&);

double no_effect(const Config&) { return 1; }

/// The formula has no constant for this.
double slow_tall_tiles(const Config& config) { return config.tile_m == 128 ? 1.35 : 1; }

double fast_tall_tiles(const Config& config) { return 1 / slow_tall_tiles(config); }

Profile unfitted() { return derive_profile(profile_named("h100")); }

std::string h100() { return spell_gpu(unfitted()); }

Profile loaded(const cli::Tuning& tuning) {
  return parse_profile(tuning.profile.text, "tuned").profile;
}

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

cli::Accuracy unfitted_accuracy(const Dataset& data) {
  return accuracy_of(data.model.defaults(), data);
}

auto corrected_designs(const auto& parameters) {
  return design_count - std::ranges::count_if(parameters.corrections, &Correction::empty);
}

TEST(Accuracy, JudgesNothingButTheChoice) {
  const Query query{.m = 512, .n = 512, .k = 512};
  const std::vector<Plan> plans = rank(product_of(query).problem, unfitted());
  const double predicted_us = plans.front().estimate.us;
  const auto times = [&](double chosen, double other) {
    return Measured{query,
                    {{plans.back().config->name(), other * predicted_us},
                     {plans.front().config->name(), chosen * predicted_us}}};
  };
  const cli::Accuracy accuracy =
      unfitted_accuracy({h100(), std::vector{times(1, 9), times(2, 0.25), times(1.25, 9)}});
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
  const Dataset seen(h100(), measure(40, truth, no_effect, dice));
  const Dataset unseen(h100(), measure(40, truth, no_effect, dice));
  ASSERT_GT(unfitted_accuracy(unseen).median_error, 0.1);

  const inspect::Parameters fitted = fit_constants(seen);
  EXPECT_LT(accuracy_of(fitted, unseen).median_error, 0.02);
  EXPECT_GT(accuracy_of(fitted, unseen).mean_share, 0.995);
  const Profile written = loaded({inspect::write_profile(h100(), fitted, {}, "")});
  EXPECT_EQ(written.constants.fp8_share, Constants().fp8_share);  // No timing bears on it.
}

TEST(Learning, DoesNotMissAPlantedEffect) {
  Dice dice;
  const Dataset seen(h100(), measure(100, unfitted(), slow_tall_tiles, dice));
  const Dataset unseen(h100(), measure(40, unfitted(), slow_tall_tiles, dice));
  ASSERT_LT(unfitted_accuracy(unseen).mean_share, 0.97);

  const inspect::Parameters plain = seen.model.defaults();
  const inspect::Parameters learned = learn_corrections(plain, seen);
  EXPECT_GT(accuracy_of(learned, unseen).mean_share, 0.995);
  EXPECT_LT(accuracy_of(learned, unseen).median_error, 0.02);
  EXPECT_EQ(corrected_designs(learned), 1);
  const Dataset too_few(h100(), measure(12, unfitted(), slow_tall_tiles, dice));
  EXPECT_EQ(corrected_designs(learn_corrections(plain, too_few)), 0);
}

TEST(Tuning, KeepsNoCorrectionThatLosesOnHeldOutProducts) {
  Dice dice;
  const std::vector<Measured> seen = measure(100, unfitted(), slow_tall_tiles, dice);
  const auto corrected_if_held_out_have = [&](Effect effect) {
    const cli::Tuning tuning = cli::tune(h100(), seen, measure(40, unfitted(), effect, dice), {});
    return corrected_designs(loaded(tuning).constants);
  };
  EXPECT_EQ(corrected_if_held_out_have(slow_tall_tiles), 1);
  EXPECT_EQ(corrected_if_held_out_have(fast_tall_tiles), 0);
}

TEST(Tuning, NeitherPinsNorFitsAKernelThatCannotRun) {
  const Query layer{.m = 16, .n = 4096, .k = 4096};
  const Problem problem = product_of(layer).problem;
  const std::vector<Plan> plans = rank(problem, unfitted());
  const Config* winner = plans[2].config;
  const Measured measured{
      layer, {{plans[0].config->name(), 15}, {"gone", 1}, {winner->name(), 14}, {"cpu", 2}}};
  const std::vector<Measured> all{measured, {layer, {{"gone", 1}}}, measured};
  const cli::Tuning tuning = cli::tune(h100(), all, {}, all);
  EXPECT_EQ(tuning.skipped, 10);
  EXPECT_EQ(tuning.fitted.products, 2);
  EXPECT_EQ(tuning.held_out.products, 0);
  EXPECT_EQ(tuning.profile.pins, 1);
  EXPECT_TRUE(tuning.profile.text.starts_with(h100()));
  EXPECT_TRUE(loaded(tuning).is_fitted);
  EXPECT_EQ(pinned_config(problem, loaded(tuning)), winner);
}

TEST(Tuning, DoesNotCallAProfileFittedWithNoMeasurements) {
  EXPECT_FALSE(loaded(cli::tune(h100(), {}, {}, {})).is_fitted);
}

TEST(Tuning, DoesNotFitAnImpossibleTime) {
  for (const double us : {0.0, -1.0, std::nan("")}) {
    const std::vector<Measured> all{{{.m = 16, .n = 16, .k = 16}, {{"any", us}}}};
    EXPECT_THROW(Dataset(h100(), all), Error) << us;
  }
}

}  // namespace
}  // namespace tilewright::test
