#include "bench/report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "api/internal.hpp"
#include "bench/figures.hpp"
#include "bench/report_parts.hpp"
#include "bench/summary.hpp"
#include "output.hpp"

namespace tilewright::cli {
namespace {

Json json_of(const KernelTiming& run) {
  if (run.plan.kernel.empty()) return nullptr;
  Json json = {{"kernel", run.plan.kernel},
               {"predicted_us", run.plan.predicted_us},
               {"bound", run.plan.bound}};
  json.update(timing_json(run.timing));
  return json;
}

Json json_of(const std::vector<KernelTiming>& runs) {
  Json json = Json::array();
  for (const KernelTiming& each : runs) json.push_back(json_of(each));
  return json;
}

Json json_of(const Report& report, const Result& result) {
  const Product& product = result.product;
  const Figures figures(report, result);
  Json json = {{"m", product.m},
               {"n", product.n},
               {"k", product.k},
               {"dtype", name_of(product.dtype)},
               {"layout", product.layout},
               {"batch", product.batch},
               {"accumulate", name_of(product.hints.accumulate)},
               {"tf32", product.permits_tf32()},
               {"batch_invariant", product.hints.batch_invariant},
               {"sparse", product.sparse},
               {"bias", product.bias},
               {"activation", activation_name(product.activation)},
               {"group", text_or_null(result.group)},
               {"mode", info(result.mode).name}};
  json.update(json_of(result.ours));
  json["tflops"] = or_null(figures.tflops);
  json["gb_per_s"] = or_null(figures.gb_per_s);
  for (const Score& score : scores) json[score.key] = or_null(figures.*score.figure);
  json["predicted_speedup"] = or_null(result.predicted_speedup);
  json["dense"] = json_of(result.dense);
  json["ordinary"] = json_of(result.ordinary);
  json["cublas"] = timing_json(result.cublas);
  json["cublaslt"] = timing_json(result.cublaslt);
  json["cusparselt"] = timing_json(result.cusparselt);
  json["candidates"] = json_of(result.candidates);
  json["screened"] = json_of(result.screened);
  return json;
}

Json json_of(const Verdicts& verdicts) {
  if (verdicts.shapes == 0) return nullptr;
  return {{"shapes", verdicts.shapes},
          {"decisive", verdicts.decisive},
          {"right", verdicts.right()},
          {"median_error", verdicts.median_error},
          {"wrong_shapes", verdicts.wrong}};
}

Json json_of(const Report& report) {
  Json results = Json::array();
  for (const Result& result : report.results) results.push_back(json_of(report, result));
  Json json = envelope(report, results);
  json["summary"] = Json::object();
  json["groups"] = Json::object();
  for (const Summary& each : summarize(report)) {
    Json& by_mode = each.group.empty() ? json["summary"] : json["groups"][each.group];
    by_mode[std::string(info(each.mode).name)][each.score.key] = {
        {"shapes", each.shapes},
        {"geomean", each.geomean},
        {"worst", each.worst},
        {"worst_shape", each.worst_label}};
  }
  json["median_prediction_error"] = or_null(median_prediction_error(report));
  json["verdict"] = json_of(judge_verdicts(report));
  return json;
}

void print_candidates(const Result& result) {
  fmt::print("\n{}, {}\n", result.product.label(), info(result.mode).name);
  Table table({"candidate", ">us", ">predicted us", "bound", ""});
  for (const auto& [plan, timing] : fastest_first(result.candidates)) {
    table.add({plan.kernel, microseconds(timing), fixed(plan.predicted_us, 2), plan.bound,
               plan.kernel == result.ours.plan.kernel ? "<- chosen" : ""});
  }
  table.print();
}

void print_results(const Report& report) {
  Table table({"MxNxK",         "type",           "mode",           ">us",
               ">predicted us", ">TFLOP/s",       ">GB/s",          ">of limit",
               ">ordinary us",  ">vs ordinary",   ">dense us",      ">vs dense",
               ">predicted",    ">cuBLAS us",     ">vs cuBLAS",     ">best Lt us",
               ">vs Lt",        ">cuSPARSELt us", ">vs cuSPARSELt", ">of best",
               "kernel",        "faster kernel"});
  for (const Result& result : report.results) {
    const Product& product = result.product;
    const Figures figures(report, result);
    const Candidate& plan = result.ours.plan;
    const auto field = fastest_first(result.candidates);
    const bool is_beaten = !field.empty() && field.front().plan.kernel != plan.kernel;
    table.add({product.shape(),
               product.format(),
               std::string(info(result.mode).name),
               microseconds(result.ours.timing),
               field.empty() ? "" : fixed(plan.predicted_us, 2),
               rate(figures.tflops),
               rate(figures.gb_per_s),
               percent(figures.share_of_limit),
               microseconds(result.ordinary.timing),
               times(figures.vs_ordinary),
               microseconds(result.dense.timing),
               times(figures.vs_dense),
               times(result.predicted_speedup),
               microseconds(result.cublas),
               times(figures.vs_cublas),
               microseconds(result.cublaslt),
               times(figures.vs_cublaslt),
               microseconds(result.cusparselt),
               times(figures.vs_cusparselt),
               percent(figures.share_of_best),
               plan.kernel,
               is_beaten ? field.front().plan.kernel : ""});
  }
  fmt::print("\n");
  table.print();
}

void print_summary(const Report& report) {
  const std::vector<Summary> summaries = summarize(report);
  const auto several = [](const Summary& each) { return each.shapes > 1; };
  if (report.suite.empty() && std::ranges::none_of(summaries, several)) return;
  if (!summaries.empty()) fmt::print("\n");
  for (const Summary& each : summaries) {
    if (!each.group.empty()) fmt::print("{}, ", each.group);
    fmt::print("{}: {} {}", info(each.mode).name, each.score.text(each.geomean), each.score.title);
    if (several(each)) {
      fmt::print(" (geometric mean of {}); worst {} at {}", each.shapes,
                 each.score.text(each.worst), each.worst_label);
    }
    fmt::print("\n");
  }
  if (!report.results.front().candidates.empty()) {
    fmt::print("median error of the predicted time {}\n", percent(median_prediction_error(report)));
  }
}

void print_verdicts(const Verdicts& verdicts) {
  if (verdicts.shapes < 2) return;
  fmt::print(
      "\nverdict: right in {} of the {} cases, out of {}, where sparse and dense differ by over "
      "5%; "
      "median error of the predicted speedup {}\n",
      verdicts.right(), verdicts.decisive, verdicts.shapes, percent(verdicts.median_error));
  for (const std::string& label : verdicts.wrong) fmt::print("wrong at {}\n", label);
}

}  // namespace

void print_failures(const Result& result) {
  const auto print = [&](std::string_view name, const Timing& timing) {
    print_failure(name, fmt::format("{}, {}", result.product.label(), info(result.mode).name),
                  timing);
  };
  print(result.ours.plan.kernel, result.ours.timing);
  print(result.dense.plan.kernel + ", dense,", result.dense.timing);
  print(result.ordinary.plan.kernel + ", ordinary,", result.ordinary.timing);
  print("cuBLAS", result.cublas);
  print("cuBLASLt", result.cublaslt);
  print("cuSPARSELt", result.cusparselt);
  for (const KernelTiming& each : result.candidates) print(each.plan.kernel, each.timing);
  for (const KernelTiming& each : result.screened) print(each.plan.kernel, each.timing);
}

void print_report(const Report& report, bool json) {
  for (const Result& result : report.results) print_failures(result);
  if (json) {
    print_json(json_of(report));
    return;
  }
  print_heading(report);
  for (const Result& result : report.results) {
    if (!result.candidates.empty() && result.screened.empty()) print_candidates(result);
  }
  print_results(report);
  print_summary(report);
  print_verdicts(judge_verdicts(report));
}

void print_packings(const Report& report, bool json) {
  Json results = Json::array();
  Table table({"NxK", "type", "order", "call", ">us", ">GB/s", ">of limit"});
  for (const auto& [product, conversions] : report.packings) {
    const char* const order = product.layout[1] == 'c' ? "row-major" : "column-major";
    for (const auto& [name, bytes, us] : conversions) {
      const double gb_per_s = bytes / us / 1e3;
      const Figure share = share_of_bandwidth(report, gb_per_s);
      table.add({fmt::format("{}x{}", product.n, product.k), std::string(name_of(product.dtype)),
                 order, name, fixed(us, 1), rate(gb_per_s), percent(share)});
      results.push_back({{"n", product.n},
                         {"k", product.k},
                         {"dtype", name_of(product.dtype)},
                         {"order", order},
                         {"call", name},
                         {"time_us", us},
                         {"gb_per_s", gb_per_s},
                         {"share_of_limit", or_null(share)}});
    }
  }
  if (json) {
    print_json(envelope(report, results));
    return;
  }
  print_heading(report);
  fmt::print("\n");
  table.print();
}

}  // namespace tilewright::cli
