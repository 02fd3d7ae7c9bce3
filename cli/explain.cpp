// tilewright explain
#include "tilewright/explain.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "common/commands.hpp"
#include "common/output.hpp"
#include "common/product.hpp"
#include "common/text.hpp"
#include "tilewright/layer.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::cli {
namespace {

constexpr std::size_t candidates_shown = 8;
constexpr std::size_t families_shown = 3;

// A packed weight's product against the dense one of the same shape.
struct Verdict {
  Candidate dense;
  double speedup;
};

std::optional<Verdict> verdict_on(const Query& query, const Candidate& choice) {
  if (!query.sparse && !query.quantized) return std::nullopt;
  Query unpacked = query;
  unpacked.sparse = unpacked.quantize_input = false;
  unpacked.quantized.reset();
  const Explanation dense = explain(unpacked);
  return Verdict{static_cast<const Candidate&>(dense),
                 query.sparse ? sparse::speedup(query) : dense.predicted_us / choice.predicted_us};
}

Json json_of(const Candidate& candidate) {
  return {{"kernel", candidate.kernel},
          {"predicted_us", candidate.predicted_us},
          {"accumulate", name_of(candidate.accumulate)},
          {"bound", candidate.bound},
          {"workspace_bytes", candidate.workspace_bytes},
          {"tile_m", candidate.tile_m},
          {"tile_n", candidate.tile_n},
          {"tile_k", candidate.tile_k},
          {"transposed", candidate.transposed},
          {"stages", candidate.stages},
          {"split", candidate.split},
          {"blocks", candidate.blocks},
          {"waves", candidate.waves},
          {"occupancy", candidate.occupancy}};
}

Json json_of(const Explanation& explanation, const std::optional<Verdict>& verdict) {
  Json json = json_of(static_cast<const Candidate&>(explanation));
  json["device"] = explanation.device;
  json["fitted"] = explanation.fitted;
  json["pinned"] = explanation.pinned;
  json["profile"] = explanation.profile.empty() ? Json() : Json(explanation.profile);
  if (verdict) {
    json["dense"] = json_of(verdict->dense);
    json["speedup"] = verdict->speedup;
  }
  json["candidates"] = Json::array();
  for (const Candidate& each : explanation.candidates) json["candidates"].push_back(json_of(each));
  json["ruled_out"] = explanation.ruled_out;
  return json;
}

std::string text_of(const Verdict& verdict, const Product& product) {
  return fmt::format(
      "dense: {}, predicted {:.2f} us\nverdict: {} is {}, at {:.2f}x the speed of dense\n",
      verdict.dense.kernel, verdict.dense.predicted_us, product.sparse ? "sparse" : "quantised",
      verdict.speedup >= 1.005 ? "faster" : "no faster", verdict.speedup);
}

void print_profile(const Explanation& explanation) {
  const std::string_view otherwise =
      explanation.fitted ? "built in" : "derived from its properties";
  fmt::print(
      "profile: {}, {}\n", explanation.profile.empty() ? otherwise : explanation.profile,
      explanation.fitted ? "fitted to this kind of GPU" : "not fitted (tilewright tune fits one)");
  if (explanation.pinned)
    fmt::print("pinned: the profile names this kernel as the fastest measured\n");
}

void print_candidates(std::span<const Candidate> all) {
  const std::span shown = all.first(std::min(all.size(), candidates_shown));
  Table table({"candidate", "tile", ">stages", ">split", ">blocks", ">waves", ">occupancy",
               ">workspace bytes", ">predicted us", "bound"});
  for (const Candidate& each : shown) {
    table.add({each.kernel,
               fmt::format("{}x{}x{}{}", each.tile_m, each.tile_n, each.tile_k,
                           each.transposed ? "*" : ""),
               std::to_string(each.stages), std::to_string(each.split), std::to_string(each.blocks),
               fmt::format("{:.2f}", each.waves), std::to_string(each.occupancy),
               std::to_string(each.workspace_bytes), fmt::format("{:.2f}", each.predicted_us),
               each.bound});
  }
  table.print();
  if (all.size() > shown.size()) {
    fmt::print("and {} more, which --json lists\n", all.size() - shown.size());
  }
  if (std::ranges::any_of(shown, &Candidate::transposed)) {
    fmt::print(
        "* The tile is given as MxNxK. The kernel computes the transpose of D, so its name "
        "has N first.\n");
  }
}

void print_ruled_out(const Explanation& explanation) {
  struct Group {
    int kernels = 0;
    std::vector<std::string> families;
  };
  std::map<std::string, Group> by_reason;
  for (const inspect::Kernel& kernel : inspect::kernels()) {
    const auto found = explanation.ruled_out.find(kernel.name);
    if (found == explanation.ruled_out.end()) continue;
    auto& [kernels, families] = by_reason[found->second];
    ++kernels;
    if (families.empty() || families.back() != kernel.family) families.push_back(kernel.family);
  }
  Table table({">ruled out", "because", "of the families"});
  for (auto& [reason, group] : by_reason) {
    if (const std::size_t count = group.families.size(); count > families_shown) {
      group.families.resize(families_shown - 1);
      group.families.push_back(fmt::format("and {} more", count - group.families.size()));
    }
    table.add({std::to_string(group.kernels), reason,
               fmt::format("{}", fmt::join(group.families, ", "))});
  }
  table.print();
}

void print_text(const std::string& label, const Explanation& explanation,
                const std::string& remarks) {
  fmt::print("{} on {}: {}\npredicted {:.2f} us, bound by {}, accumulating in {}\n", label,
             explanation.device, explanation.kernel, explanation.predicted_us, explanation.bound,
             name_of(explanation.accumulate));
  fmt::print("{}", remarks);
  const bool is_on_host = explanation.device == "cpu";  // It has one kernel, and no tiles.
  if (is_on_host) return;
  print_profile(explanation);
  fmt::print("\n");
  print_candidates(explanation.candidates);
  fmt::print("\n");
  print_ruled_out(explanation);
}

// One product for each N of "MxN+NxK".
std::vector<Product> projections_in(const std::string& shape, const Product& defaults) {
  const std::vector<std::string> sizes = split(lowercase(replaced(shape, "×", "x")), 'x');
  if (sizes.size() != 3) return {parse_shape(shape, defaults)};  // Which says what is wrong.
  std::vector<Product> products;
  for (const std::string& n : split(sizes[1], '+')) {
    products.push_back(parse_shape(fmt::format("{}x{}x{}", sizes[0], n, sizes[2]), defaults));
  }
  return products;
}

void print_layer(const Arguments& arguments) {
  const std::vector<Product> products =
      projections_in(arguments.shapes.front(), overridden({}, arguments.overrides));
  const Product& first = products.front();
  if (first.layout != "rc" || first.batch != 1 || first.reads_c() || arguments.constant == "a") {
    refuse("a fused layer takes no --layout, --batch, --beta or --constant a");
  }
  LayerQuery query{.m = first.m,
                   .k = first.k,
                   .dtype = first.dtype,
                   .hints = first.hints,
                   .device = arguments.device,
                   .sparse = first.sparse,
                   .out_dtype = first.out_dtype,
                   .bias = first.bias,
                   .activation = first.activation,
                   .gated = arguments.gated,
                   .rms_norm = arguments.rms_norm,
                   .weights_are_constant = arguments.constant == "b",
                   .quantized = first.scheme,
                   .quantize_input = first.quantize_input};
  for (const Product& product : products) query.n.push_back(product.n);
  if (query.gated && query.n.size() == 1) query.n.push_back(first.n);
  const LayerExplanation explanation = explain_layer(query);
  if (arguments.json) {
    Json json = json_of(explanation, std::nullopt);
    json["steps"] = explanation.steps;
    print_json(json);
    return;
  }
  print_text(
      fmt::format("{}x{}x{} {}{}{}", query.m, fmt::join(query.n, "+"), query.k, first.format(),
                  query.gated ? " gated" : "", query.rms_norm ? " rms_norm" : ""),
      explanation, fmt::format("steps: {}\n", fmt::join(explanation.steps, ", ")));
}

void print_product(const Arguments& arguments) {
  const Product product =
      parse_shape(arguments.shapes.front(), overridden({}, arguments.overrides));
  Query query = product.query(arguments.device);
  query.a_is_constant = arguments.constant == "a";
  query.b_is_constant = arguments.constant == "b";
  const Explanation explanation = explain(query);
  const std::optional<Verdict> verdict = verdict_on(query, explanation);
  if (arguments.json) {
    print_json(json_of(explanation, verdict));
  } else {
    print_text(product.label(), explanation, verdict ? text_of(*verdict, product) : "");
  }
}

}  // namespace

int run_explain(const Arguments& arguments) {
  if (arguments.gated || arguments.rms_norm ||
      arguments.shapes.front().find('+') != std::string::npos) {
    print_layer(arguments);
  } else {
    print_product(arguments);
  }
  return EXIT_SUCCESS;
}

}  // namespace tilewright::cli
