#include "tune/fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <utility>

namespace tilewright::cli {
namespace {

using inspect::Parameters;
using Values = std::vector<double>;

constexpr double softness = 0.02;   // Candidates this much apart differ e-fold in their chances.
constexpr double tail_weight = 10;  // One bad choice is worse than many that are a little off.
constexpr double noise = 0.03;      // Larger errors count by their size, and not by its square.

void normalise(Values& values) {
  const double sum = std::accumulate(values.begin(), values.end(), 0.0);
  for (double& value : values) value /= sum;
}

double dot(const Values& a, const Values& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// The loss has two parts: how far predictions are from measurements, and the regret, which is how
/// much slower than the best the predicted choice is. A softmax makes that choice differentiable.
struct Loss {
  double error_weight;  ///< Against the regret.
  double forgiveness;   ///< Of the error that all of a product's timings share.
  bool counts_regret;

  /// With respect to the logarithm of each sample's predicted time.
  [[nodiscard]] Values gradient_at(std::span<const double> predicted, const Dataset& data) const {
    Values gradient;
    for (const Values& measured_us : data.products_us) {
      append(measured_us, predicted.subspan(gradient.size(), measured_us.size()), gradient);
    }
    return gradient;
  }

  void append(const Values& measured_us, std::span<const double> predicted,
              Values& gradient) const {
    const double best_us = std::ranges::min(measured_us);
    const double least = std::ranges::min(predicted);
    Values chances, closeness, regrets, errors;
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      const double lag = std::log(measured_us[i] / best_us);
      chances.push_back(std::exp((least - predicted[i]) / softness));
      closeness.push_back(std::max(std::exp(-4 * lag), 0.1));
      regrets.push_back(lag + tail_weight * lag * lag);
      errors.push_back(predicted[i] - std::log(measured_us[i]));
    }
    normalise(chances);
    normalise(closeness);

    // A card's clock drifts with its heat, which moves all of a product's times together.
    const double forgiven = forgiveness * dot(closeness, errors);
    Values pulls;
    for (const double error : errors) pulls.push_back(std::tanh((error - forgiven) / noise));
    const double common_pull = forgiveness * dot(closeness, pulls);
    const double regret = dot(chances, regrets);
    // A sweep has time for few long products, yet programs lose the most on them.
    const double weight = std::clamp(std::sqrt(best_us / 40), 1.0, 4.0);
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      // The choice's own error counts too, or it would be the candidate that is most underrated.
      gradient.push_back(weight *
                         (error_weight * closeness[i] * (pulls[i] - common_pull) +
                          chances[i] * std::tanh(errors[i] / noise) / 4 +
                          (counts_regret ? chances[i] * (regret - regrets[i]) / softness : 0)));
    }
  }
};

/// The optimiser's state for one parameter, with steps that shrink to nothing as `progress` nears
/// one.
class Adam {
 public:
  [[nodiscard]] float step(double gradient, double progress) {
    momentum_ = 0.85 * momentum_ + 0.15 * gradient;
    variance_ = 0.98 * variance_ + 0.02 * gradient * gradient;
    seen_ = 0.98 * seen_ + 0.02;
    constexpr double negligible_gradient = 0.02;
    return static_cast<float>(-0.05 * (1 - progress) * momentum_ /
                              (std::sqrt(variance_ / seen_) + negligible_gradient));
  }

 private:
  double momentum_ = 0, variance_ = 0, seen_ = 0;
};

Values log_predictions(const Parameters& parameters, const Dataset& data) {
  Values logarithms;
  for (const float us : data.model.predict_us(parameters)) logarithms.push_back(std::log(us));
  return logarithms;
}

/// Of each of `predicted` to the logarithm of each constant, by finite differences.
std::vector<Values> jacobian_at(Parameters trial, const Values& predicted, const Dataset& data) {
  constexpr float nudge = 1.01F;
  std::vector<Values> jacobian;
  for (float& constant : trial.constants) {
    const float value = std::exchange(constant, constant * nudge);
    Values& column = jacobian.emplace_back(log_predictions(trial, data));
    constant = value;
    std::ranges::transform(column, predicted, column.begin(),
                           [](double to, double from) { return (to - from) / std::log(nudge); });
  }
  return jacobian;
}

constexpr int neurons = 32;
constexpr std::size_t least_timings = 400;  // With the weights' decay, these are enough.
constexpr double weight_decay = 0.05;
constexpr float gain_scale = 0.1F;  // Of a gain's steps, against a weight's.
constexpr float typical_feature = 0.5F;

struct Example {
  std::size_t design;
  float formula_us, repacking_us;
  std::array<float, feature_count> features;  ///< Less the typical one, which speeds the descent.
};

/// A number for each neuron. Loops over these vectorise, which sums over features would not.
using Row = std::array<float, neurons>;

class Network {
 public:
  explicit Network(std::mt19937& engine) {
    for (Row& row : numbers_.weights) {
      for (float& weight : row) weight = static_cast<float>(engine()) * 0x1p-32F - 0.5F;
    }
  }

  [[nodiscard]] Row outputs_for(const Example& example) const {
    Row outputs = numbers_.biases;
    for (int j = 0; j < feature_count; ++j) add(outputs, example.features[j], numbers_.weights[j]);
    for (float& output : outputs) output = std::max(output, 0.0F);
    return outputs;
  }

  [[nodiscard]] float factor_of(const Row& outputs) const {
    return std::transform_reduce(outputs.begin(), outputs.end(), numbers_.gains.begin(), 1.0F);
  }

  /// `gradient` is the loss's, against the example's factor.
  void backpropagate(const Example& example, const Row& outputs, float gradient) {
    Row of_inputs{};
    add(of_inputs, gradient, numbers_.gains);
    for (int i = 0; i < neurons; ++i) of_inputs[i] = outputs[i] > 0 ? of_inputs[i] : 0;
    add(gradients_.gains, gradient, outputs);
    add(gradients_.biases, 1, of_inputs);
    for (int j = 0; j < feature_count; ++j)
      add(gradients_.weights[j], example.features[j], of_inputs);
  }

  void step(double progress) {
    Adam* adam = adams_.data();
    auto& [gains, biases, weights] = numbers_;
    for (int i = 0; i < neurons; ++i) {
      gains[i] += gain_scale * adam++->step(gain_scale * gradients_.gains[i] +
                                                weight_decay * gains[i] / gain_scale,
                                            progress);
      biases[i] += adam++->step(gradients_.biases[i], progress);
      for (int j = 0; j < feature_count; ++j) {
        weights[j][i] +=
            adam++->step(gradients_.weights[j][i] + weight_decay * weights[j][i], progress);
      }
    }
    gradients_ = {};
  }

  /// For the features as the model has them. Neurons that have died are left out.
  [[nodiscard]] Correction finish() const {
    Correction alive;
    for (int i = 0; i < neurons; ++i) {
      Neuron neuron{numbers_.gains[i], numbers_.biases[i]};
      for (int j = 0; j < feature_count; ++j) {
        neuron.weights[j] = numbers_.weights[j][i];
        neuron.bias -= typical_feature * neuron.weights[j];
      }
      if (std::abs(neuron.gain) > 1e-3F) alive.push_back(neuron);
    }
    return alive;
  }

 private:
  struct Numbers {
    Row gains{}, biases{};
    std::array<Row, feature_count> weights{};
  };

  static void add(Row& to, float factor, const Row& row) {
    for (int i = 0; i < neurons; ++i) to[i] += factor * row[i];
  }

  Numbers numbers_, gradients_;
  std::array<Adam, std::size_t{neurons} * (feature_count + 2)> adams_{};
};

std::vector<Example> examples_of(const Parameters& plain, const Dataset& data) {
  const std::vector<float> predicted_us = data.model.predict_us(plain);
  std::vector<Example> examples;
  for (auto [design, repacking_us, features] : data.model.correction_inputs(plain)) {
    for (float& feature : features) feature -= typical_feature;
    examples.push_back(
        {design, predicted_us[examples.size()] - repacking_us, repacking_us, features});
  }
  return examples;
}

/// The corrections stay only if they choose better on products that they have not seen.
Parameters best_parameters(const Dataset& seen, const Dataset& unseen) {
  const Parameters plain = fit_constants(seen);
  const Parameters corrected = learn_corrections(plain, seen);
  const bool helps =
      accuracy_of(corrected, unseen).mean_share > accuracy_of(plain, unseen).mean_share;
  return helps ? corrected : plain;
}

}  // namespace

Dataset::Dataset(std::string_view gpu, std::span<const Measured> all) : model(gpu) {
  std::map<std::string, std::size_t> places;
  for (const inspect::Kernel& kernel : inspect::kernels())
    places.emplace(kernel.name, places.size());
  for (auto [query, timings] : all) {
    // The catalog's order breaks ties between predictions, as in the selector.
    std::ranges::stable_sort(timings, {},
                             [&](const KernelTime& each) { return places[each.kernel]; });
    Values times;
    const KernelTime* best = nullptr;
    for (const KernelTime& each : timings) {
      if (!std::isfinite(each.us) || each.us <= 0) {
        reject("the time of ", each.kernel, " must be positive, not ", each.us);
      }
      if (!model.add(query, each.kernel)) {
        ++skipped;
        continue;
      }
      times.push_back(each.us);
      if (best == nullptr || each.us < best->us) best = &each;
    }
    if (best == nullptr) continue;
    products_us.push_back(std::move(times));
    fastest.push_back({query, best->kernel});
  }
}

Accuracy accuracy_of(const Parameters& parameters, const Dataset& data) {
  if (data.products_us.empty()) return {};
  Accuracy accuracy{.products = static_cast<int>(data.products_us.size()), .worst_share = 1};
  const std::vector<float> predicted_us = data.model.predict_us(parameters);
  auto first = predicted_us.begin();
  Values errors;
  for (const Values& measured_us : data.products_us) {
    const auto choice = std::min_element(first, first + std::ssize(measured_us));
    const double chosen_us = measured_us[choice - first];
    const double share = std::ranges::min(measured_us) / chosen_us;
    accuracy.mean_share += std::log(share);
    accuracy.worst_share = std::min(accuracy.worst_share, share);
    errors.push_back(std::abs(*choice / chosen_us - 1));
    first += std::ssize(measured_us);
  }
  accuracy.mean_share = std::exp(accuracy.mean_share / accuracy.products);
  std::ranges::sort(errors);
  accuracy.median_error = errors[errors.size() / 2];
  return accuracy;
}

// Gradient descent on the logarithms of the constants.
Parameters fit_constants(const Dataset& data) {
  constexpr int rounds = 240;
  constexpr int rounds_a_jacobian = 20;
  constexpr double anchor_weight = 0.3;  // Keeps a constant that few times bear on near its start.

  const Parameters start = data.model.defaults();
  Parameters trial = start;
  std::vector<Adam> adams(trial.constants.size());
  std::vector<Values> jacobian;
  for (int round = 0; round < rounds; ++round) {
    const Values predicted = log_predictions(trial, data);
    // Choices say nothing useful until the times are roughly right.
    const Loss loss{.error_weight = 1.5, .forgiveness = 0.5, .counts_regret = round >= rounds / 4};
    const Values gradient = loss.gradient_at(predicted, data);
    if (round % rounds_a_jacobian == 0) jacobian = jacobian_at(trial, predicted, data);
    for (std::size_t i = 0; i < adams.size(); ++i) {
      float& value = trial.constants[i];
      const double slope = std::inner_product(gradient.begin(), gradient.end(), jacobian[i].begin(),
                                              anchor_weight * std::log(value / start.constants[i]));
      value *= std::exp(adams[i].step(slope, 1.0 * round / rounds));
    }
  }
  return trial;
}

Parameters learn_corrections(Parameters plain, const Dataset& data) {
  constexpr int rounds = 800;
  const std::vector<Example> examples = examples_of(plain, data);

  std::map<std::size_t, Network> networks;  // By design.
  std::mt19937 engine(1);
  for (std::size_t design = 0; design < plain.corrections.size(); ++design) {
    const auto timings = std::ranges::count(examples, design, &Example::design);
    if (std::cmp_greater_equal(timings, least_timings)) networks.emplace(design, engine);
  }
  const auto for_each_example = [&](auto visit) {
    for (std::size_t i = 0; i < examples.size(); ++i) {
      if (const auto found = networks.find(examples[i].design); found != networks.end())
        visit(i, found->second);
    }
  };

  std::vector<Row> outputs(examples.size());
  std::vector<float> factors(examples.size(), 1);
  Values predicted(examples.size());
  for (int round = 0; round < rounds; ++round) {
    for_each_example([&](std::size_t i, const Network& network) {
      outputs[i] = network.outputs_for(examples[i]);
      factors[i] = std::clamp(network.factor_of(outputs[i]), least_correction, most_correction);
    });
    for (std::size_t i = 0; i < examples.size(); ++i) {
      predicted[i] = std::log(examples[i].formula_us * factors[i] + examples[i].repacking_us);
    }
    const Loss loss{.error_weight = 3, .forgiveness = 0.7, .counts_regret = round >= rounds / 4};
    const Values gradient = loss.gradient_at(predicted, data);
    for_each_example([&](std::size_t i, Network& network) {
      const bool is_clamped = factors[i] == (gradient[i] > 0 ? least_correction : most_correction);
      if (is_clamped) return;
      const double of_factor = gradient[i] * examples[i].formula_us / std::exp(predicted[i]);
      network.backpropagate(examples[i], outputs[i], static_cast<float>(of_factor));
    });
    for (auto& [design, network] : networks) network.step(1.0 * round / rounds);
  }

  for (const auto& [design, network] : networks) plain.corrections[design] = network.finish();
  return plain;
}

Tuning tune(std::string_view gpu, std::span<const Measured> fitted,
            std::span<const Measured> held_out, std::span<const Measured> pinned,
            std::string_view previous) {
  const Dataset seen(gpu, fitted);
  const Dataset unseen(gpu, held_out);
  const Dataset pins(gpu, pinned);
  std::optional<Parameters> parameters;
  if (!seen.products_us.empty()) parameters = best_parameters(seen, unseen);
  const auto profile = inspect::write_profile(gpu, parameters, pins.fastest, previous);
  return {.profile = profile,
          .fitted = accuracy_of(profile.parameters, seen),
          .held_out = accuracy_of(profile.parameters, unseen),
          .skipped = seen.skipped + unseen.skipped + pins.skipped};
}

}  // namespace tilewright::cli
