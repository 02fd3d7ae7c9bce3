// tilewright tune
#include <chrono>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <utility>

#include "bench/report/report.hpp"
#include "common/commands.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "tilewright/error.hpp"
#include "tune/measurements.hpp"
#include "tune/sweep.hpp"

namespace tilewright::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Old = OutputFile::Old;

constexpr std::size_t held_out_period = 5;
constexpr std::size_t least_sound_fit = 200;  // Products: about two for each constant.

// A run on the GPU. What it has measured outlasts whatever ends it.
class Survey {
 public:
  void run(const std::vector<Product>& pins, std::chrono::seconds sweep_time, bool only_quantized) {
    const Device device = current_gpu();
    require_runnable(pins, device);
    const auto memory = static_cast<double>(free_memory(device));
    std::vector<Product> products = sweep_products();
    // The rest of the memory is for workspaces.
    std::erase_if(products, [&](const Product& product) {
      return (only_quantized && !product.scheme) ||
             Operands::bytes_needed(product, device) > 0.7 * memory;
    });

    Progress progress(pins.size() + products.size());
    const Autotuner tuner(device);
    for (const Product& product : pins) {
      progress.start(product.label());
      add(Role::pinned, tuner.find_best(product, Mode::plain));
    }
    sweep(products, tuner, Clock::now() + sweep_time, progress);
    Progress::throw_if_interrupted();
  }

  [[nodiscard]] const Measurements& measurements() const { return measurements_; }
  [[nodiscard]] bool right() const { return right_; }

 private:
  void sweep(const std::vector<Product>& products, const Autotuner& tuner,
             Clock::time_point deadline, Progress& progress) {
    Dice dice(1);
    for (std::size_t i = 0; i < products.size() && Clock::now() < deadline; ++i) {
      const Product& product = products[i];
      progress.start(product.label());
      const Mode mode = sweep_mode(product, dice);
      const std::vector<Candidate> candidates =
          sweep_candidates(explain(query_in(mode, product)), dice);
      if (candidates.empty()) continue;
      add((i + 1) % held_out_period == 0 ? Role::held_out : Role::fitted,
          {.product = product,
           .mode = mode,
           .candidates = sweep_timings(tuner, product, candidates, mode)});
    }
  }

  void add(Role role, const GemmResult& result) {
    print_failures(result);
    right_ &= result.right();
    Measurement measurement{role, result.product, result.mode, {}};
    for (const Timing& timing : result.candidates) {
      if (timing.us) measurement.timings.push_back({timing.name, *timing.us});
    }
    if (!measurement.timings.empty()) measurements_.products.push_back(std::move(measurement));
  }

  Measurements measurements_{inspect::describe_gpu()};
  bool right_ = true;
};

bool holds_measurements(const OutputFile& file) {
  try {
    return !parse_measurements(file.old_text()).products.empty();
  } catch (const UsageError&) {
    return false;
  }
}

// Gives the measurements as text, so that a later fit from that text gives the same profile.
std::string measure_on_gpu(const Arguments& arguments, const std::optional<OutputFile>& keep) {
  std::vector<Product> pins;
  if (!arguments.shape_file.empty()) {
    pins = read_shape_file(arguments.shape_file, overridden({}, arguments.overrides));
  }
  if (!inspect::gpu_limits()) {
    throw std::runtime_error("no GPU was found; --from fits to measurements that --keep has kept");
  }
  Survey survey;
  try {
    survey.run(pins, std::chrono::seconds(arguments.seconds), arguments.only_quantized);
  } catch (...) {
    // Half a run is worth keeping, though not in place of a whole one.
    if (keep && !survey.measurements().products.empty()) {
      const OutputFile file = keep->exists() ? keep->sibling(".partial") : *keep;
      file.write(spell_measurements(survey.measurements()));
      note("the measurements so far are in {}", file.name());
    }
    throw;
  }
  if (survey.measurements().products.empty()) throw std::runtime_error("nothing could be timed");
  std::string text = spell_measurements(survey.measurements());
  if (keep) keep->write(text, holds_measurements(*keep) ? Old::superseded : Old::kept);
  if (!survey.right()) throw std::runtime_error("a kernel failed, so no profile is written");
  return text;
}

Tuning fit(const Measurements& measurements, const OutputFile& output) {
  Tuning tuning = tune(measurements.gpu, measurements.with_role(Role::fitted),
                       measurements.with_role(Role::held_out), measurements.with_role(Role::pinned),
                       output.old_text());
  if (tuning.fitted.products == 0) {
    refuse("nothing to fit: no fitted product has a time for a kernel that can run it");
  }
  return tuning;
}

// Errors name the file. The lines that describe the GPU are the first file's.
Tuning refit(const std::vector<std::string>& paths, const OutputFile& output) {
  std::string path;
  try {
    std::optional<Measurements> all;
    for (const std::string& each : paths) {
      path = each;
      const Measurements more = parse_measurements(read_text(path, "measurements"));
      if (!all) all = Measurements{more.gpu};
      if (words_of(more.gpu) != words_of(all->gpu)) {
        refuse("it describes another GPU than {} does", paths.front());
      }
      all->products.insert(all->products.end(), more.products.begin(), more.products.end());
    }
    path = paths.front();
    return fit(all.value_or(Measurements{}), output);
  } catch (const UsageError& error) {
    refuse("{}: {}", path, error.what());
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("{}: {}", path, error.what()));
  }
}

void require_apart(const OutputFile& file, std::string_view flag, const std::string& other) {
  if (other.empty() || !file.is(other)) return;
  refuse("{} would overwrite {}, which another flag names", flag, other);
}

Json json_of(const Accuracy& accuracy) {
  if (accuracy.products == 0) return nullptr;
  return {{"products", accuracy.products},
          {"mean_share_of_best", accuracy.mean_share},
          {"worst_share_of_best", accuracy.worst_share},
          {"median_prediction_error", accuracy.median_error}};
}

void print_text(const Tuning& tuning, const std::string& path) {
  Table table({"products", ">count", ">mean of best", ">worst of best", ">median error"});
  for (const auto& [name, accuracy] :
       {std::pair("fitted", tuning.fitted), std::pair("held out", tuning.held_out)}) {
    if (accuracy.products == 0) continue;
    table.add({name, std::to_string(accuracy.products), percent(accuracy.mean_share),
               percent(accuracy.worst_share), percent(accuracy.median_error)});
  }
  table.print();
  fmt::print("\n");
  if (tuning.skipped > 0) {
    fmt::print("times skipped, as this build cannot run their kernels: {}\n", tuning.skipped);
  }
  if (tuning.profile.pins > 0) fmt::print("products pinned: {}\n", tuning.profile.pins);
  if (tuning.profile.kept_pins > 0) fmt::print("earlier pins kept: {}\n", tuning.profile.kept_pins);
  fmt::print("wrote {}; set TILEWRIGHT_PROFILE to its path to use it\n", path);
}

}  // namespace

int run_tune(const Arguments& arguments) {
  // The profile that this one is to replace may be damaged, or for another GPU.
  unsetenv("TILEWRIGHT_PROFILE");  // NOLINT(concurrency-mt-unsafe)
  const OutputFile output(arguments.output);
  for (const std::string& other : arguments.from) require_apart(output, "--output", other);
  for (const std::string& other : {arguments.keep, arguments.shape_file}) {
    require_apart(output, "--output", other);
  }
  std::optional<OutputFile> keep;
  if (!arguments.keep.empty())
    require_apart(keep.emplace(arguments.keep), "--keep", arguments.shape_file);

  const Tuning tuning = arguments.from.empty()
                            ? fit(parse_measurements(measure_on_gpu(arguments, keep)), output)
                            : refit(arguments.from, output);
  output.write(tuning.profile.text,
               tuning.profile.continues_previous ? Old::superseded : Old::kept);
  for (const std::string& line : tuning.profile.overruling) {
    note("kept '{}'; delete it to pin the measured kernel instead", line);
  }
  if (std::cmp_less(tuning.fitted.products, least_sound_fit)) {
    note("a fit to under {} products may choose worse than no profile at all", least_sound_fit);
  }
  if (arguments.json) {
    print_json({{"profile", arguments.output},
                {"fitted", json_of(tuning.fitted)},
                {"held_out", json_of(tuning.held_out)},
                {"pins", tuning.profile.pins},
                {"kept_pins", tuning.profile.kept_pins},
                {"skipped_times", tuning.skipped}});
  } else {
    print_text(tuning, arguments.output);
  }
  return EXIT_SUCCESS;
}

}  // namespace tilewright::cli
