#include "select/select.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "select/catalog.hpp"

namespace tilewright {
namespace {

Plan plan_for(const Config& config, const Problem& problem, const Profile& profile) {
  if (problem.is_empty()) return {.config = &config, .estimate = {}};
  return {.config = &config,
          .estimate = config.family->estimate(config, problem, profile),
          .workspace_bytes = config.family->workspace_bytes(config, problem, profile)};
}

/// In catalog order, which therefore breaks ties.
std::vector<Plan> list(const Problem& problem, const Profile& profile) {
  std::vector<Plan> plans;
  for (const Config& config : catalog()) {
    if (!refusal(config, problem, profile)) plans.push_back(plan_for(config, problem, profile));
  }
  if (plans.empty()) {
    throw Error(Error::Kind::device, concat("this build has no kernel for ", profile.name, " (sm_",
                                            profile.architecture, ")"));
  }
  return plans;
}

double time_of(const Plan& plan) { return plan.estimate.us; }

}  // namespace

std::vector<Plan> rank(const Problem& problem, const Profile& profile) {
  std::vector<Plan> plans = list(problem, profile);
  std::ranges::stable_sort(plans, {}, time_of);
  return plans;
}

Plan select(const Problem& problem, const Profile& profile) {
  return std::ranges::min(list(problem, profile), {}, time_of);
}

Plan force(std::string_view kernel, const Problem& problem, const Profile& profile) {
  const Config& config = config_named(kernel);
  if (const Refusal reason = refusal(config, problem, profile)) {
    reject("kernel ", kernel, " cannot run this product: ", *reason);
  }
  return plan_for(config, problem, profile);
}

}  // namespace tilewright
