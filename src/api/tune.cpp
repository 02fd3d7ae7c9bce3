// The cost model and the profile format, as the command line's fit sees them.
#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "api/internal.hpp"
#include "runtime/device.hpp"
#include "select/catalog.hpp"
#include "select/model.hpp"
#include "select/pins.hpp"
#include "select/profile_file.hpp"
#include "select/query.hpp"

namespace tilewright::inspect {
namespace {

Profile unfitted(std::string_view gpu) {
  return derive_profile(parse_gpu(gpu, "header of the measurements"));
}

Parameters parameters_of(Constants constants) {
  Parameters parameters{{}, {constants.corrections.begin(), constants.corrections.end()}};
  for (const Constants::Named& each : constants.named()) {
    parameters.constants.push_back(*each.value);
  }
  return parameters;
}

Constants constants_of(const Parameters& parameters) {
  Constants constants;
  std::size_t next = 0;
  for (const Constants::Named& each : constants.named()) {
    *each.value = parameters.constants.at(next++);
  }
  for (std::size_t design = 0; design < constants.corrections.size(); ++design) {
    constants.corrections[design] = parameters.corrections.at(design);
  }
  return constants;
}

/// The first for each problem, however often it was measured.
std::vector<Winner> distinct(std::span<const Fastest> pins) {
  std::vector<Winner> winners;
  std::vector<Problem> seen;
  for (const auto& [query, kernel] : pins) {
    const Problem problem = pin_key(product_of(query).problem);
    if (std::ranges::count(seen, problem) != 0) continue;
    seen.push_back(problem);
    winners.push_back({query, kernel});
  }
  return winners;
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
    return old.problem && pin_key(*old.problem) == pin_key(product_of(winner.query).problem);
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

struct CostModel::State {
  /// Neighbouring samples that the model can cost at once.
  struct Batch {
    Problem problem;
    std::vector<Config> configs;
    Octet octet{configs};
  };

  void add(const Problem& problem, const Config& config) {
    Batch* const last = batches.empty() ? nullptr : &batches.back();
    if (last == nullptr || last->problem != problem || last->configs.size() == lane_count ||
        !Model::are_alike(last->configs[0], config)) {
      batches.push_back({problem, {config}});
      return;
    }
    last->configs.push_back(config);
    last->octet = Octet(last->configs);
  }

  void for_each(const Parameters& parameters, const auto& visit) const {
    Profile trial = profile;
    trial.constants = constants_of(parameters);
    for (const Batch& batch : batches) visit(Model(batch.configs[0], batch.problem, trial), batch);
  }

  Profile profile;
  std::vector<Batch> batches{};
};

CostModel::CostModel(std::string_view gpu) : state_(new State{unfitted(gpu)}) {}

CostModel::~CostModel() = default;

Parameters CostModel::defaults() const { return parameters_of(state_->profile.constants); }

bool CostModel::add(const Query& query, std::string_view kernel) {
  const Problem problem = product_of(query).problem;
  const Config* config = find_config(kernel);
  if (config == nullptr || problem.is_empty() || refusal(*config, problem, state_->profile)) {
    return false;
  }
  state_->add(problem, *config);
  return true;
}

std::vector<float> CostModel::predict_us(const Parameters& parameters) const {
  std::vector<float> times;
  state_->for_each(parameters, [&](const Model& model, const State::Batch& batch) {
    Model::Times predicted;
    model.predict_us({&batch.octet, 1}, {}, predicted);
    times.insert(times.end(), predicted[0].begin(), predicted[0].begin() + batch.configs.size());
  });
  return times;
}

std::vector<CorrectionInputs> CostModel::correction_inputs(const Parameters& parameters) const {
  std::vector<CorrectionInputs> inputs;
  state_->for_each(parameters, [&](const Model& model, const State::Batch& batch) {
    for (const Config& config : batch.configs) {
      inputs.push_back({static_cast<std::size_t>(config.family->traits().design),
                        model.repacking_us(config), model.features_of(config)});
    }
  });
  return inputs;
}

WrittenProfile write_profile(std::string_view gpu, const std::optional<Parameters>& parameters,
                             std::span<const Fastest> pins, std::string_view previous) {
  const Profile derived = unfitted(gpu);
  std::vector<Winner> winners = distinct(pins);
  const bool continues = is_profile_of(derived, previous);
  std::vector<Addition> kept = additions_in(continues ? previous : "");
  const std::vector<std::string> overruling = reconcile(kept, winners);

  std::optional<Constants> constants;
  if (parameters) constants = constants_of(*parameters);
  const std::string text = spell_profile(derived, constants, winners, kept);
  return {.text = text,
          .parameters = parameters_of(parse_profile(text, "just fitted").profile.constants),
          .pins = static_cast<int>(winners.size()),
          .kept_pins = static_cast<int>(std::ranges::count_if(
              kept, [](const Addition& each) { return each.problem.has_value(); })),
          .overruling = overruling,
          .continues_previous = continues};
}

}  // namespace tilewright::inspect
