#include "select/pins.hpp"

#include <algorithm>
#include <tuple>

#include "select/catalog.hpp"

namespace tilewright {
namespace {

auto sizes_of(const Pin& pin) { return std::tuple(pin.problem.m, pin.problem.n, pin.problem.k); }

}  // namespace

void sort_pins(std::vector<Pin>& pins) { std::ranges::stable_sort(pins, {}, sizes_of); }

const Config* pinned_config(const Problem& problem, const Profile& profile, int max_cluster) {
  for (const Pin& pin : std::ranges::equal_range(profile.pins, sizes_of({problem}), {}, sizes_of)) {
    if (pin_key(pin.problem) == pin_key(problem) &&
        !refusal(*pin.config, problem, profile, max_cluster)) {
      return pin.config;
    }
  }
  return nullptr;
}

Plan pinned_or_selected(const Problem& problem, const Profile& profile, int max_cluster) {
  const Config* pinned = pinned_config(problem, profile, max_cluster);
  return pinned != nullptr ? plan_for(*pinned, problem, profile)
                           : select(problem, profile, max_cluster);
}

}  // namespace tilewright
