// Device profiles, and the selector on whatever GPU one describes.
#include <cmath>
#include <string>

#include "core/message.hpp"
#include "fuzz/mutate.hpp"
#include "fuzz/parsers.hpp"
#include "select/catalog.hpp"
#include "select/pins.hpp"
#include "select/profile_file.hpp"
#include "select/query.hpp"

namespace tilewright::test {
namespace {

Problem draw_problem(Dice& dice) {
  Query query{.m = dice.spread_below(1 << 16),
              .n = dice.spread_below(1 << 16),
              .k = dice.spread_below(1 << 16),
              .dtype = dice.one_of({f16, bf16, e4m3, f32})};
  query.sparse = query.dtype != f32 && dice.percent(30);
  return product_of(query).problem;
}

void expect_plan(const Problem& problem, const Profile& profile) {
  const std::string sizes = concat(problem.m, 'x', problem.n, 'x', problem.k);
  const Plan plan = pinned_or_selected(problem, profile);
  expect(!refusal(*plan.config, problem, profile), "the choice can run " + sizes);
  expect(std::isfinite(plan.estimate.us) && plan.estimate.us >= 0, sizes + " has a time");
}

}  // namespace

Subject fuzz_profiles() {
  const std::string full = sample_file("profile_v1.txt");
  // In a short profile, more of the edits fall on the GPU's properties and the pins.
  const std::string brief =
      full.substr(0, full.find("# The cost")) + full.substr(full.find("# A learned"));
  const Corpus corpus{{full, brief},
                      {"end", "pin", "->", "neuron", "gpu", "sparse", "tf32", "batch_invariant",
                       "batch=0", "accumulate=bf16", "e4m3", "cpu", "general_64x64x32"}};
  return {[=](Case& call) {
    const std::string text = mutated(corpus, call.dice);
    call.note(escaped(text));
    const auto file =
        accepted<Error>(call, "profile input, line ", [&] { return parse_profile(text, "input"); });
    if (!file) return;
    const Profile& profile = file->profile;
    const std::string saved = spell_profile(profile, profile.constants, {});
    const Profile again = parse_profile(saved, "saved").profile;
    expect(spell_profile(again, again.constants, {}) == saved, "a profile reads back");
    for (int i = 0; i < 2; ++i) expect_plan(draw_problem(call.dice), profile);
    for (const Pin& pin : profile.pins) {
      if (pinned_config(pin.problem, profile) != nullptr) expect_plan(pin.problem, profile);
    }
  }};
}

}  // namespace tilewright::test
