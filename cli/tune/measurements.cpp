#include "tune/measurements.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <memory>

#include "common/text.hpp"

namespace tilewright::cli {
namespace {

constexpr std::string_view signature = "tilewright_measurements";
constexpr int format_version = 2;

// In the order of the enumeration.
constexpr std::array<std::string_view, 3> role_names{"fitted", "held_out", "pinned"};

constexpr double least_us = 1e-2;
constexpr double greatest_us = 1e9;

// Gives the version.
int parse_signature(const std::vector<std::string>& words) {
  if (words.size() != 2 || words[0] != signature) {
    refuse("measurements start with '{} {}'", signature, format_version);
  }
  for (int version = 1; version <= format_version; ++version) {
    if (words[1] == std::to_string(version)) return version;
  }
  refuse("the file has version {:.40}, and this program reads up to version {}", words[1],
         format_version);
}

KernelTime parse_timing(std::string_view word) {
  const std::size_t mark = word.find('=');
  if (mark == 0 || mark == std::string_view::npos) {
    refuse("'{:.60}' is not KERNEL=MICROSECONDS", word);
  }
  KernelTime timing{.kernel = std::string(word.substr(0, mark))};
  const char* const end = std::to_address(word.end());
  const bool is_number = std::from_chars(&word[mark] + 1, end, timing.us).ptr == end;
  const bool is_in_range = timing.us >= least_us && timing.us <= greatest_us;  // A NaN is not.
  if (!is_number || !is_in_range) {
    refuse("the time of {:.60} must be a number from {:g} to {:g}, not '{:.40}'", timing.kernel,
           least_us, greatest_us, word.substr(mark + 1));
  }
  return timing;
}

// A product's label, and then its mode.
Measurement parse_conditions(Role role, std::string_view text, int version) {
  if (version == 1) {  // It has no modes. Most products of few tokens were chained.
    const Product product = parse_label(text);
    return {role, product, product.m <= 64 ? Mode::chained : Mode::plain, {}};
  }
  const std::string words = trimmed(text);
  const std::size_t last = words.find_last_of(" \t") + 1;
  const std::optional<Mode> mode = mode_named(words.substr(last));
  if (!mode)
    refuse("expected chained, apart or plain before '|', not {}", shown(words.substr(last)));
  return {role, parse_label(words.substr(0, last)), *mode, {}};
}

// From all that follows the role.
Measurement parse_measurement(Role role, std::string_view text, int version) {
  const std::vector<std::string> halves = split(text, '|');
  if (halves.size() != 2 || trimmed(halves[1]).empty()) {
    refuse("expected a product, then '|', then KERNEL=MICROSECONDS for each kernel");
  }
  Measurement measurement = parse_conditions(role, halves[0], version);
  require_support(measurement.product, "cpu");
  for (const std::string& word : words_of(halves[1])) {
    const KernelTime timing = parse_timing(word);
    if (std::ranges::count(measurement.timings, timing.kernel, &KernelTime::kernel) > 0) {
      refuse("{:.60} has two times", timing.kernel);
    }
    measurement.timings.push_back(timing);
  }
  return measurement;
}

// Takes a file's lines in order. Its errors leave it to the caller to say where.
class Reader {
 public:
  void read(const std::string& line) {
    const std::vector<std::string> words = words_of(line);
    if (!words.empty()) take(words, line);
    if (measurements_.products.empty()) measurements_.gpu += '\n';
  }

  [[nodiscard]] Measurements finish() const {
    if (version_ == 0) parse_signature({});
    if (!has_ended_) refuse("the file stops here without 'end', so it was cut short");
    return measurements_;
  }

 private:
  void take(const std::vector<std::string>& words, std::string_view line) {
    const auto* const role = std::ranges::find(role_names, words.front());
    if (has_ended_) refuse("'{:.40}' comes after 'end'", words.front());
    if (version_ == 0) {
      version_ = parse_signature(words);
    } else if (role != role_names.end()) {
      line.remove_prefix(line.find(*role) + role->size());
      measurements_.products.push_back(
          parse_measurement(static_cast<Role>(role - role_names.begin()), line, version_));
    } else if (words == std::vector<std::string>{"end"}) {
      if (measurements_.products.empty()) refuse("no product comes before 'end'");
      has_ended_ = true;
    } else if (measurements_.products.empty()) {
      measurements_.gpu += line;
    } else {
      refuse("'{:.40}' is not {} or a lone 'end'", words.front(), fmt::join(role_names, ", "));
    }
  }

  Measurements measurements_;
  int version_ = 0;  ///< Until the first line is read.
  bool has_ended_ = false;
};

}  // namespace

std::vector<Measured> Measurements::with_role(Role role) const {
  std::vector<Measured> found;
  for (const Measurement& each : products) {
    if (each.role == role) found.push_back({query_in(each.mode, each.product), each.timings});
  }
  return found;
}

std::string spell_measurements(const Measurements& measurements) {
  std::string text =
      fmt::format("{} {}\n\n{}\n\n", signature, format_version, trimmed(measurements.gpu));
  for (const auto& [role, product, mode, timings] : measurements.products) {
    text += fmt::format("{} {} {} |", role_names.at(static_cast<std::size_t>(role)),
                        product.label(), info(mode).name);
    for (const auto& [kernel, us] : timings) text += fmt::format(" {}={:.2f}", kernel, us);
    text += '\n';
  }
  return text + "end\n";
}

Measurements parse_measurements(std::string_view text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  Reader reader;
  int number = 0;
  try {
    for (const std::string& line : split(text, '\n')) {
      ++number;
      reader.read(line.substr(0, line.find('#')));
    }
    return reader.finish();
  } catch (const UsageError& error) {
    refuse("line {}: {}", number, error.what());
  }
}

}  // namespace tilewright::cli
