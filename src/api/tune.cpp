// From measured times to the text of a profile.
#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "api/internal.hpp"
#include "core/message.hpp"
#include "runtime/device.hpp"
#include "select/catalog.hpp"
#include "select/fit.hpp"
#include "select/profile_file.hpp"
#include "select/query.hpp"

namespace tilewright::inspect {
namespace {

/// Its timings are those that this catalog can use, and may be none. The rest count as `skipped`.
Sweep sweep_of(const Measured& measured, const Profile& profile, int& skipped) {
  Sweep sweep{product_of(measured.query).problem, {}};
  for (const auto& [kernel, us] : measured.timings) {
    if (!std::isfinite(us) || us <= 0)
      reject("the time of ", kernel, " must be positive, not ", us);
    const Config* config = find_config(kernel);
    if (config == nullptr || sweep.problem.is_empty() || refusal(*config, sweep.problem, profile)) {
      ++skipped;
    } else {
      sweep.timings.push_back({config, us});
    }
  }
  return sweep;
}

std::vector<Sweep> sweeps_of(std::span<const Measured> all, const Profile& profile, int& skipped) {
  std::vector<Sweep> sweeps;
  for (const Measured& measured : all) {
    Sweep sweep = sweep_of(measured, profile, skipped);
    if (!sweep.timings.empty()) sweeps.push_back(std::move(sweep));
  }
  return sweeps;
}

/// One for each problem, however often it was measured.
std::vector<Winner> winners_of(std::span<const Measured> all, const Profile& profile,
                               int& skipped) {
  std::vector<Winner> winners;
  std::vector<Problem> seen;
  for (const Measured& measured : all) {
    const auto [problem, timings] = sweep_of(measured, profile, skipped);
    if (timings.empty() || std::ranges::count(seen, problem) != 0) continue;
    seen.push_back(problem);
    const Config* fastest = std::ranges::min(timings, {}, &Sweep::Timing::us).config;
    winners.push_back({measured.query, fastest->name()});
  }
  return winners;
}

Accuracy score(const Profile& profile, std::span<const Sweep> sweeps) {
  const tilewright::Accuracy accuracy = accuracy_of(profile, sweeps);
  return {.products = static_cast<int>(sweeps.size()),
          .mean_share = accuracy.mean_share,
          .worst_share = accuracy.worst_share,
          .median_error = accuracy.median_error};
}

/// The corrections stay only if they choose better on products that they have not seen.
Constants best_constants(Profile profile, std::span<const Sweep> seen,
                         std::span<const Sweep> unseen) {
  const Constants plain = fit(profile, seen);
  profile.constants = plain;
  const double plain_share = accuracy_of(profile, unseen).mean_share;
  profile.constants = learn_corrections(profile, seen);
  return accuracy_of(profile, unseen).mean_share > plain_share ? profile.constants : plain;
}

bool is_profile_of(const GpuProperties& gpu, std::string_view text) {
  try {
    return is_same_card(parse_profile(text, "to replace").profile, gpu);
  } catch (const Error&) {
    return false;
  }
}

/// Leaves one pin for each product. A new measurement replaces an old one, but not the user's
/// choice. Returns the lines of those that prevailed.
std::vector<std::string> reconcile(std::vector<Addition>& kept, std::vector<Winner>& winners) {
  const auto are_rivals = [](const Addition& old, const Winner& winner) {
    return old.problem == product_of(winner.query).problem;
  };
  std::vector<std::string> overruling;
  for (const Addition& old : kept) {
    if (old.is_measured) continue;
    if (std::erase_if(winners, std::bind_front(are_rivals, old)) > 0)
      overruling.push_back(old.line);
  }
  std::erase_if(kept, [&](const Addition& old) {
    return std::ranges::any_of(winners, std::bind_front(are_rivals, old));
  });
  return overruling;
}

}  // namespace

std::string describe_gpu() { return spell_gpu(runtime::current_properties()); }

Tuning tune(std::string_view gpu, std::span<const Measured> fitted,
            std::span<const Measured> held_out, std::span<const Measured> pinned,
            std::string_view previous) {
  const Profile derived = derive_profile(parse_gpu(gpu, "header of the measurements"));
  int skipped = 0;
  const std::vector<Sweep> seen = sweeps_of(fitted, derived, skipped);
  const std::vector<Sweep> unseen = sweeps_of(held_out, derived, skipped);
  std::vector<Winner> winners = winners_of(pinned, derived, skipped);
  const bool continues = is_profile_of(derived, previous);
  std::vector<Addition> kept = additions_in(continues ? previous : "");
  const std::vector<std::string> overruling = reconcile(kept, winners);

  std::optional<Constants> constants;
  if (!seen.empty()) constants = best_constants(derived, seen, unseen);
  const std::string text = spell_profile(derived, constants, winners, kept);
  // The scores are those of the profile as it will be loaded.
  const Profile loaded = parse_profile(text, "just fitted").profile;
  return {.profile = text,
          .fitted = score(loaded, seen),
          .held_out = score(loaded, unseen),
          .unknown_kernels = skipped,
          .pins = static_cast<int>(winners.size()),
          .kept_pins = static_cast<int>(std::ranges::count_if(
              kept, [](const Addition& each) { return each.problem.has_value(); })),
          .overruling = overruling,
          .continues_previous = continues};
}

}  // namespace tilewright::inspect
