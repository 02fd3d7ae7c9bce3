#include "select/profile_file.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "select/catalog.hpp"
#include "select/pins.hpp"
#include "select/query.hpp"

namespace tilewright {
namespace {

constexpr std::string_view signature = "tilewright_profile";
constexpr int version = 2;

/// Later versions only append features, so an older neuron's missing weights are zero.
constexpr std::size_t features_in_version(int number) { return number == 1 ? 24 : feature_count; }

constexpr std::string_view constants_heading = "# The cost model's constants.";
constexpr std::string_view correction_heading = "# A learned correction: gain, bias and weights.";

/// The least and the greatest value. A share may pass 1, where a GPU's derived peak is too low.
std::pair<float, float> limits_of(std::string_view constant) {
  return constant.ends_with("_share") ? std::pair(1e-3F, 16.F) : std::pair(1e-6F, 1e4F);
}

/// Calls `visit(name, value, least, greatest)` for each number that describes a GPU.
void for_each_property(auto& gpu, auto visit) {
  visit("architecture", gpu.architecture, 70, 999);
  visit("sm_count", gpu.sm_count, 1, 4096);
  visit("shared_bytes_per_sm", gpu.shared_bytes_per_sm, 64 << 10, 16 << 20);
  visit("cache_bytes", gpu.cache_bytes, 64 << 10, 1 << 30);
  visit("clock_ghz", gpu.clock_ghz, 0.05, 20.0);
  visit("memory_gb_per_s", gpu.memory_gb_per_s, 1.0, 1e6);
}

/// Calls `visit(word, flag)` for each flag of a pinned product.
void for_each_flag(auto& query, auto visit) {
  visit("sparse", query.sparse);
  visit("tf32", query.hints.tf32);
  visit("batch_invariant", query.hints.batch_invariant);
  visit("quantize_input", query.quantize_input);
  if (!query.quantized) return;
  visit("zero_points", query.quantized->has_zero_points);
  visit("act_order", query.quantized->is_reordered);
}

constexpr std::size_t max_neurons = 64;
constexpr float max_weight = 1000;

void for_each_number(auto& neuron, std::size_t features, auto visit) {
  visit(neuron.gain);
  visit(neuron.bias);
  for (auto& weight : std::span(neuron.weights).first(features)) visit(weight);
}

/// The fewest digits that read back as the same value, in any locale.
std::string spell_number(auto value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string spell_product(const Query& query) {
  std::string text =
      concat(query.m, "x", query.n, "x", query.k, " ", name_of(query.dtype), " ", query.layout);
  if (query.batch != 1) text += concat(" batch=", query.batch);
  if (query.out_dtype && query.out_dtype != default_output_of(query.dtype))
    text += concat(" out_dtype=", name_of(*query.out_dtype));
  if (query.hints.accumulate != f32)
    text += concat(" accumulate=", name_of(query.hints.accumulate));
  if (const std::optional<quantized::Scheme>& scheme = query.quantized) {
    text += concat(" format=", name_of(scheme->format));
    if (scheme->group_size != 0) text += concat(" group_size=", scheme->group_size);
    if (scheme->scale_dtype != f16) text += concat(" scale_dtype=", name_of(scheme->scale_dtype));
  }
  for_each_flag(query, [&](std::string_view word, bool is_set) {
    if (is_set) text += concat(" ", word);
  });
  return text;
}

/// The comment tells it from a pin that the user has added or edited.
std::string spell_winner(const Winner& winner) {
  return concat("pin ", spell_product(winner.query), " -> ", winner.kernel, "  # tune measured ",
                winner.kernel);
}

std::string spell_constants(Constants& constants) {
  std::string text = concat("\n", constants_heading, "\n");
  for (const auto& [name, value] : constants.named()) {
    const auto [least, greatest] = limits_of(name);
    text += concat(name, " ", std::clamp(*value, least, greatest), "\n");
  }
  for (std::size_t design = 0; design < design_names.size(); ++design) {
    const Correction& correction = constants.corrections[design];
    if (!correction.empty()) text += concat("\n", correction_heading, "\n");
    for (const Neuron& neuron : correction) {
      text += concat("neuron ", design_names[design]);
      for_each_number(neuron, feature_count, [&](float number) {
        text += concat(" ", std::round(std::clamp(number, -max_weight, max_weight) * 1e4) / 1e4);
      });
      text += "\n";
    }
  }
  return text;
}

template <class... Parts>
[[noreturn]] void reject_line(std::string_view file, int line, const Parts&... parts) {
  reject("profile ", file, ", line ", line, ": ", parts...);
}

constexpr bool is_printable(char c) { return c >= ' ' && c <= '~'; }

/// Safe to show, whatever a damaged file holds.
std::string in_quotes(std::string_view text) {
  constexpr std::size_t most = 60;
  std::string shown(text.substr(0, most));
  std::ranges::replace_if(shown, std::not_fn(is_printable), '?');
  return concat('"', shown, text.size() > most ? "..." : "", '"');
}

/// Removes the text up to the first of `separators`, and that one. Returns the former.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// Of a trimmed text, which stays trimmed.
std::string_view take_word(std::string_view& text) {
  const std::string_view word = take_until(text, " \t");
  text = trimmed(text);
  return word;
}

std::string_view take_line(std::string_view& text) {
  const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
  const std::string_view line = text.substr(0, end);
  text.remove_prefix(end);
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return trimmed(line);
}

std::string_view without_comment(std::string_view line) { return trimmed(take_until(line, "#")); }

std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(mark) ? mark.size() : 0);
}

template <class Number>
Number parse_number(std::string_view name, std::string_view text, Number least, Number greatest) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_in_range = value >= least && value <= greatest;  // A NaN is not.
  if (error != std::errc() || stop != text.data() + text.size() || !is_in_range) {
    reject(name, " must be a ", std::is_integral_v<Number> ? "whole " : "", "number from ", least,
           " to ", greatest, ", not ", in_quotes(text));
  }
  return value;
}

std::int64_t parse_size(std::string_view name, std::string_view text) {
  return parse_number<std::int64_t>(name, text, 0, INT64_MAX);
}

DType parse_dtype(std::string_view text) {
  const std::optional<DType> dtype = dtype_named(text);
  if (!dtype) reject("unknown type ", in_quotes(text), ": use f16, bf16, f32 or e4m3");
  return *dtype;
}

void parse_option(std::string_view word, Query& query) {
  bool is_flag = false;
  for_each_flag(query, [&](std::string_view flag, bool& is_set) {
    if (word == flag) is_flag = is_set = true;
  });
  if (is_flag) return;
  std::string_view value = word;
  const std::string_view name = take_until(value, "=");
  if (name == "batch") {
    query.batch = parse_size(name, value);
  } else if (name == "out_dtype") {
    query.out_dtype = parse_dtype(value);
  } else if (name == "accumulate") {
    query.hints.accumulate = parse_dtype(value);
  } else if (const auto format = quantization_named(value); name == "format" && format) {
    query.quantized = {*format};
  } else if (name == "group_size" && query.quantized) {
    query.quantized->group_size = parse_number<int>(name, value, 0, INT32_MAX);
  } else if (name == "scale_dtype" && query.quantized) {
    query.quantized->scale_dtype = parse_dtype(value);
  } else {
    reject(
        "unknown option ", in_quotes(word),
        " of a pin: use batch=N, out_dtype=TYPE, accumulate=f16, sparse, tf32 or batch_invariant; ",
        "or format=NAME, and after it group_size=N, scale_dtype=TYPE, zero_points, act_order or "
        "quantize_input");
  }
}

/// The query borrows its layout from `text`.
Winner parse_pin(std::string_view text) {
  const std::size_t arrow = std::min(text.find("->"), text.size());
  const std::string_view kernel = trimmed(text.substr(std::min(arrow + 2, text.size())));
  text = trimmed(text.substr(0, arrow));
  std::string_view shape = take_word(text);
  const std::string_view dtype = take_word(text);
  const std::string_view layout = take_word(text);
  if (layout.size() != 2 || kernel.empty() || kernel.find_first_of(" \t") != std::string::npos) {
    reject("a pin reads \"pin MxNxK TYPE LAYOUT [OPTION ...] -> KERNEL\"");
  }
  Query query{.m = parse_size("M", take_until(shape, "x")),
              .n = parse_size("N", take_until(shape, "x")),
              .k = parse_size("K", shape),
              .dtype = parse_dtype(dtype),
              .layout = layout};
  while (!text.empty()) parse_option(take_word(text), query);
  return {query, std::string(kernel)};
}

/// Takes a profile's lines in order. Its errors leave it to the caller to say where.
class Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  void read(std::string_view text, int line) {
    const std::string_view name = take_word(text);
    if (has("end")) reject(in_quotes(name), " comes after \"end\"");
    if (!has(signature) && name != signature) {
      reject("a profile is UTF-8 text that starts with \"", signature, "\", not ", in_quotes(name));
    }
    if (name == "neuron") {
      read_neuron(text);
      return;
    }
    const std::string key = name == "pin" ? read_pin(text, line) : std::string(name);
    if (const auto [first, is_new] = lines_.emplace(key, line); !is_new) {
      reject(key, " is already given on line ", first->second);
    }
    if (name == signature) {
      read_version(text);
    } else if (name == "gpu") {
      read_name(text);
    } else if (name == "end") {
      read_end(text);
    } else if (name != "pin" && !read_property(name, text)) {
      read_constant(name, text);
    }
  }

  [[nodiscard]] bool has(std::string_view name) const { return lines_.contains(name); }

  [[nodiscard]] ProfileFile finish(std::string_view file) {
    Profile profile = derive_profile(gpu_);
    profile.constants = constants_;
    profile.is_fitted = is_fitted_;
    profile.file = file;
    std::vector<std::string> idle_pins;
    for (const auto& [line, problem, kernel] : pins_) {
      const Config* config = find_config(kernel);
      if (config != nullptr) profile.pins.push_back({problem, config});
      const Refusal reason = config != nullptr ? refusal(*config, problem, profile) : Refusal();
      if (config != nullptr && !reason) continue;
      idle_pins.push_back(concat(
          "profile ", file, ", line ", line, ": the pin is passed over. It names ",
          in_quotes(kernel), ", which ",
          reason ? concat("cannot run its product: ", *reason) : "is no kernel of this build"));
    }
    sort_pins(profile.pins);
    return {std::move(profile), std::move(lines_), std::move(idle_pins)};
  }

 private:
  struct PinLine {
    int line;
    Problem problem;
    std::string kernel;
  };

  void read_version(std::string_view text) {
    const int found = parse_number("the version", text, 1, INT32_MAX);
    if (found > version) {
      reject("it has version ", found, ", and this library reads up to version ", version,
             ": update Tilewright, or run tilewright tune again");
    }
    features_ = features_in_version(found);
  }

  void read_name(std::string_view text) {
    while (!text.empty()) gpu_.name += concat(gpu_.name.empty() ? "" : " ", take_word(text));
    if (gpu_.name.empty() || !std::ranges::all_of(gpu_.name, is_printable)) {
      reject("gpu must be the name that the driver gives, not ", in_quotes(gpu_.name));
    }
  }

  bool read_property(std::string_view name, std::string_view text) {
    bool is_property = false;
    for_each_property(gpu_, [&](std::string_view each, auto& value, auto least, auto greatest) {
      if (each != name) return;
      value = parse_number(name, text, least, greatest);
      is_property = true;
    });
    return is_property;
  }

  void read_constant(std::string_view name, std::string_view text) {
    const auto found = std::ranges::find(named_, name, &Constants::Named::name);
    if (found != named_.end()) {
      const auto [least, greatest] = limits_of(name);
      *found->value = parse_number(name, text, least, greatest);
      is_fitted_ = true;
    } else {
      reject("unknown name ", in_quotes(name));
    }
  }

  void read_neuron(std::string_view text) {
    const std::string_view design = take_word(text);
    const auto* found = std::ranges::find(design_names, design);
    if (found == design_names.end()) reject("unknown kernel design ", in_quotes(design));
    Correction& correction = constants_.corrections.at(found - design_names.begin());
    if (correction.size() == max_neurons) reject(design, " has over ", max_neurons, " neurons");
    for_each_number(correction.emplace_back(), features_, [&](float& number) {
      if (text.empty()) reject("a neuron has ", features_ + 2, " numbers, and this has fewer");
      number = parse_number("a neuron's weight", take_word(text), -max_weight, max_weight);
    });
    if (!text.empty()) reject("a neuron has ", features_ + 2, " numbers, and this has more");
  }

  /// Returns what no other pin may repeat.
  std::string read_pin(std::string_view text, int line) {
    const auto [query, kernel] = parse_pin(text);
    pins_.push_back({line, product_of(query).problem, kernel});
    return "pin " + spell_product(query);
  }

  void read_end(std::string_view text) const {
    if (!text.empty()) reject(in_quotes(text), " comes after \"end\"");
    const auto require = [&](std::string_view name, const auto&...) {
      if (!has(name)) reject("the profile ends without giving ", name);
    };
    require("gpu");
    for_each_property(gpu_, require);
  }

  std::size_t features_ = feature_count;  ///< Of a neuron, in this file's version.
  GpuProperties gpu_;
  Constants constants_{};
  std::vector<Constants::Named> named_ = constants_.named();
  bool is_fitted_ = false;
  std::vector<PinLine> pins_;
  std::map<std::string, int, std::less<>> lines_;
};

}  // namespace

bool is_same_card(const GpuProperties& a, const GpuProperties& b) {
  return a.name == b.name && a.architecture == b.architecture && a.sm_count == b.sm_count;
}

void ProfileFile::require_card(const GpuProperties& gpu) const {
  if (is_same_card(profile, gpu)) return;
  const auto card = [](const GpuProperties& each) {
    return concat(each.name, " (sm_", each.architecture, ", ", each.sm_count, " SMs)");
  };
  const char* count = profile.sm_count != gpu.sm_count ? "sm_count" : "architecture";
  reject_line(profile.file, lines.at(profile.name != gpu.name ? "gpu" : count), "it is for ",
              card(profile), ", and this GPU is ", card(gpu),
              ": run tilewright tune here, or unset TILEWRIGHT_PROFILE");
}

ProfileFile parse_profile(std::string_view text, std::string_view file) {
  text = without_byte_order_mark(text);
  Reader reader;
  int number = 0;
  try {
    do {
      ++number;
      const std::string_view line = without_comment(take_line(text));
      if (!line.empty()) reader.read(line, number);
    } while (!text.empty());
    if (!reader.has("end")) reject("the file stops here without \"end\", so it was cut short");
  } catch (const Error& error) {
    reject_line(file, number, error.what());
  }
  return reader.finish(file);
}

std::vector<Addition> additions_in(std::string_view text) {
  std::vector<Addition> additions;
  for (text = without_byte_order_mark(text); !text.empty();) {
    const std::string_view line = take_line(text);
    std::string_view rest = without_comment(line);
    const std::string_view name = take_word(rest);
    if (name == "pin") {
      const Winner pin = parse_pin(rest);
      additions.push_back(
          {std::string(line), product_of(pin.query).problem, line == spell_winner(pin)});
    } else if (line != without_comment(line) && line != constants_heading &&
               line != correction_heading) {
      // A remark on a value makes no sense without that value.
      additions.push_back({concat(name.empty() ? "" : "# was: ", line)});
    }
  }
  return additions;
}

std::string spell_gpu(const GpuProperties& gpu) {
  std::string text = concat(signature, " ", version, "\ngpu ", gpu.name, "\n");
  for_each_property(gpu, [&](std::string_view name, auto value, auto...) {
    text += concat(name, " ", spell_number(value), "\n");
  });
  return text;
}

GpuProperties parse_gpu(std::string_view text, std::string_view file) {
  const ProfileFile parsed = parse_profile(concat(text, "\nend"), file);
  return static_cast<const GpuProperties&>(parsed.profile);
}

std::string spell_profile(const GpuProperties& gpu, std::optional<Constants> constants,
                          std::span<const Winner> winners, std::span<const Addition> additions) {
  std::string text = spell_gpu(gpu);
  if (constants) text += spell_constants(*constants);
  if (!additions.empty() || !winners.empty()) text += "\n";
  for (const Addition& addition : additions) text += addition.line + "\n";
  for (const Winner& winner : winners) text += spell_winner(winner) + "\n";
  return text + "\nend\n";
}

}  // namespace tilewright
