#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "bench/report/report.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

using GemmResults = std::vector<GemmResult>;

// The roofline: the time of the bytes or of the arithmetic, whichever is longer.
Figure limit_us(const Report& report, const Product& product) {
  if (!report.gpu) return std::nullopt;
  const inspect::Limits& gpu = *report.gpu;
  double tflops = gpu.tensor_tflops;
  if (product.dtype == f32) tflops = product.permits_tf32() ? tflops / 2 : gpu.f32_tflops;
  if (product.dtype == e4m3) tflops *= 2;
  if (product.quantize_input) tflops = 2 * gpu.tensor_tflops;
  if (product.sparse) tflops *= 2;
  if (tflops <= 0 || gpu.memory_gb_per_s <= 0) return std::nullopt;
  return std::max(product.bytes() / gpu.memory_gb_per_s / 1e3, product.flops() / tflops / 1e6);
}

// More is better.
struct Figures {
  Figures(const Report& report, const GemmResult& result)
      : tflops(ratio(result.product.flops() / 1e6, result.ours.us)),
        gb_per_s(ratio(result.product.bytes() / 1e3, result.ours.us)),
        share_of_limit(ratio(limit_us(report, result.product), result.ours.us)),
        vs_dense(ratio(result.dense.us, result.ours.us)),
        vs_ordinary(ratio(result.ordinary.us, result.ours.us)),
        vs_cublas(ratio(result.cublas.us, result.ours.us)),
        vs_cublaslt(ratio(result.cublaslt.us, result.ours.us)),
        vs_cusparselt(ratio(result.cusparselt.us, result.ours.us)),
        vs_cublas_fp8(ratio(result.cublas_fp8.us, result.ours.us)),
        of_best(share_of_best(result.ours, result.candidates)) {}

  Figure tflops, gb_per_s, share_of_limit;
  Figure vs_dense, vs_ordinary, vs_cublas, vs_cublaslt, vs_cusparselt, vs_cublas_fp8, of_best;
};

// A figure that compares across shapes.
struct Score {
  const char* key;
  const char* title;
  Figure Figures::* figure;
  std::string (*text)(Figure);
};

constexpr std::array scores{
    Score{"share_of_limit", "of the hardware limit", &Figures::share_of_limit, percent},
    Score{"vs_dense", "vs our dense kernel", &Figures::vs_dense, times},
    Score{"vs_ordinary", "vs our ordinary kernel", &Figures::vs_ordinary, times},
    Score{"vs_cublas", "vs cuBLAS", &Figures::vs_cublas, times},
    Score{"vs_cublaslt", "vs cuBLASLt's best", &Figures::vs_cublaslt, times},
    Score{"vs_cusparselt", "vs cuSPARSELt", &Figures::vs_cusparselt, times},
    Score{"vs_cublas_fp8", "vs cuBLASLt's block fp8", &Figures::vs_cublas_fp8, times},
    Score{"share_of_best", "of the best candidate", &Figures::of_best, percent},
};

// A ratio below this is a loss that a program would notice.
constexpr double cliff = 0.9;

struct Summary {
  std::string group;  ///< Empty for all the results.
  Mode mode;
  Score score;
  std::vector<double> figures{};
  double worst = std::numeric_limits<double>::infinity();
  std::string worst_label{};

  [[nodiscard]] double share_under_cliff() const {
    const auto count = std::ranges::count_if(figures, [](double each) { return each < cliff; });
    return static_cast<double>(count) / static_cast<double>(figures.size());
  }
};

// One for each mode and score that has any figures: in each group, and then in all the results.
std::vector<Summary> summarize(const Report& report, const GemmResults& results) {
  std::vector<Summary> summaries;
  const auto add_group = [&](const std::string& group) {
    if (std::ranges::count(summaries, group, &Summary::group) > 0) return;
    for (const ModeInfo& each : all_modes) {
      for (const Score& score : scores) summaries.push_back({group, each.mode, score});
    }
  };
  for (const GemmResult& result : results) add_group(result.group);
  add_group("");
  for (const GemmResult& result : results) {
    const Figures figures(report, result);
    for (Summary& summary : summaries) {
      const Figure figure = figures.*summary.score.figure;
      const bool is_in_group = summary.group.empty() || summary.group == result.group;
      if (!figure || !is_in_group || result.mode != summary.mode) continue;
      summary.figures.push_back(*figure);
      if (*figure >= summary.worst) continue;
      summary.worst = *figure;
      summary.worst_label = result.product.label();
    }
  }
  std::erase_if(summaries, [](const Summary& each) { return each.figures.empty(); });
  return summaries;
}

// How well `sparse::speedup` foretold the measured ratios.
struct Verdicts {
  int shapes = 0;
  int decisive = 0;                  ///< Where sparse and dense differ by over 5%.
  std::vector<std::string> wrong{};  ///< Of those, where it named the slower.
  double median_error = 0;           ///< Of predicted over measured, among all the shapes.

  [[nodiscard]] int right() const { return decisive - static_cast<int>(wrong.size()); }
};

Verdicts judge_verdicts(const GemmResults& results) {
  constexpr double decisive_ratio = 1.05;
  Verdicts verdicts;
  std::vector<double> errors;
  for (const GemmResult& result : results) {
    const Figure predicted = result.predicted_speedup;
    const Figure measured = ratio(result.dense.us, result.ours.us);
    if (!predicted || !measured) continue;
    ++verdicts.shapes;
    errors.push_back(std::abs((*predicted / *measured) - 1));
    if (std::max(*measured, 1 / *measured) <= decisive_ratio) continue;
    ++verdicts.decisive;
    if ((*predicted > 1) != (*measured > 1)) verdicts.wrong.push_back(result.product.label());
  }
  if (!errors.empty()) verdicts.median_error = median(errors);
  return verdicts;
}

// The median of |predicted / measured - 1| over the chosen kernels that have a time.
Figure median_prediction_error(const GemmResults& results) {
  std::vector<double> errors;
  for (const GemmResult& result : results) {
    const Timing& timing = result.ours;
    if (timing.us) errors.push_back(std::abs((timing.predicted_us / *timing.us) - 1));
  }
  return errors.empty() ? Figure() : median(errors);
}

Json json_of(const Timing& run) {
  if (run.name.empty()) return nullptr;
  Json json = {{"kernel", run.name}, {"predicted_us", run.predicted_us}, {"bound", run.bound}};
  json.update(timing_json(run));
  return json;
}

Json json_of(const std::vector<Timing>& runs) {
  Json json = Json::array();
  for (const Timing& each : runs) json.push_back(json_of(each));
  return json;
}

Json json_of(const std::optional<quantized::Scheme>& scheme) {
  if (!scheme) return nullptr;
  if (!is_integer(scheme->format)) return {{"format", name_of(scheme->format)}};
  return {{"format", name_of(scheme->format)},
          {"group_size", scheme->group_size},
          {"zero_points", scheme->has_zero_points},
          {"scale_dtype", name_of(scheme->scale_dtype)},
          {"act_order", scheme->is_reordered}};
}

Json json_of(const Report& report, const GemmResult& result) {
  const Product& product = result.product;
  const Figures figures(report, result);
  Json json = {{"m", product.m},
               {"n", product.n},
               {"k", product.k},
               {"dtype", name_of(product.dtype)},
               {"out_dtype", name_of(product.output_dtype())},
               {"layout", product.layout},
               {"batch", product.batch},
               {"accumulate", name_of(product.hints.accumulate)},
               {"tf32", product.permits_tf32()},
               {"batch_invariant", product.hints.batch_invariant},
               {"sparse", product.sparse},
               {"quantized", json_of(product.scheme)},
               {"quantize_input", product.quantize_input},
               {"beta", product.beta},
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
  json["cublas_fp8"] = timing_json(result.cublas_fp8);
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

Json json_of(const Report& report, const GemmResults& results) {
  Json list = Json::array();
  for (const GemmResult& result : results) list.push_back(json_of(report, result));
  Json json = envelope(report, list);
  json["seed"] = or_null(report.seed);
  json["summary"] = Json::object();
  json["groups"] = Json::object();
  for (const Summary& each : summarize(report, results)) {
    Json& by_mode = each.group.empty() ? json["summary"] : json["groups"][each.group];
    by_mode[std::string(info(each.mode).name)][each.score.key] = {
        {"shapes", each.figures.size()},
        {"geomean", geometric_mean(each.figures)},
        {"worst", each.worst},
        {"worst_shape", each.worst_label},
        {"share_under_0_90", each.share_under_cliff()}};
  }
  json["median_prediction_error"] = or_null(median_prediction_error(results));
  json["verdict"] = json_of(judge_verdicts(results));
  return json;
}

std::string label_of(const GemmResult& result) {
  return fmt::format("{}, {}", result.product.label(), info(result.mode).name);
}

void print_results(const Report& report, const GemmResults& results) {
  Table table({"MxNxK",         "type",           "mode",           ">us",
               ">predicted us", ">TFLOP/s",       ">GB/s",          ">of limit",
               ">ordinary us",  ">vs ordinary",   ">dense us",      ">vs dense",
               ">predicted",    ">cuBLAS us",     ">vs cuBLAS",     ">best Lt us",
               ">vs Lt",        ">cuSPARSELt us", ">vs cuSPARSELt", ">Lt fp8 us",
               ">vs Lt fp8",    ">of best",       "kernel",         "faster kernel"});
  for (const GemmResult& result : results) {
    const Product& product = result.product;
    const Figures figures(report, result);
    table.add({product.shape(),
               product.format(),
               std::string(info(result.mode).name),
               microseconds(result.ours),
               result.candidates.empty() ? "" : fixed(result.ours.predicted_us, 2),
               rate(figures.tflops),
               rate(figures.gb_per_s),
               percent(figures.share_of_limit),
               microseconds(result.ordinary),
               times(figures.vs_ordinary),
               microseconds(result.dense),
               times(figures.vs_dense),
               times(result.predicted_speedup),
               microseconds(result.cublas),
               times(figures.vs_cublas),
               microseconds(result.cublaslt),
               times(figures.vs_cublaslt),
               microseconds(result.cusparselt),
               times(figures.vs_cusparselt),
               microseconds(result.cublas_fp8),
               times(figures.vs_cublas_fp8),
               percent(figures.of_best),
               result.ours.name,
               faster_kernel(result.ours, result.candidates)});
  }
  fmt::print("\n");
  table.print();
}

void print_summary(const Report& report, const GemmResults& results) {
  const std::vector<Summary> summaries = summarize(report, results);
  const auto several = [](const Summary& each) { return each.figures.size() > 1; };
  if (report.suite.empty() && std::ranges::none_of(summaries, several)) return;
  if (!summaries.empty()) fmt::print("\n");
  for (const Summary& each : summaries) {
    if (!each.group.empty()) fmt::print("{}, ", each.group);
    fmt::print("{}: {} {}", info(each.mode).name, each.score.text(geometric_mean(each.figures)),
               each.score.title);
    if (several(each)) {
      fmt::print(" (geometric mean of {}); worst {} at {}", each.figures.size(),
                 each.score.text(each.worst), each.worst_label);
      if (each.score.text == times && each.worst < cliff) {
        fmt::print("; {} are under {}", percent(each.share_under_cliff()), times(cliff));
      }
    }
    fmt::print("\n");
  }
  if (!results.front().candidates.empty()) {
    fmt::print("median error of the predicted time {}\n",
               percent(median_prediction_error(results)));
  }
}

void print_verdicts(const Verdicts& verdicts) {
  if (verdicts.shapes < 2) return;
  fmt::print(
      "\nverdict: right in {} of the {} cases, out of {}, where sparse and dense differ by over "
      "5%; median error of the predicted speedup {}\n",
      verdicts.right(), verdicts.decisive, verdicts.shapes, percent(verdicts.median_error));
  for (const std::string& label : verdicts.wrong) fmt::print("wrong at {}\n", label);
}

}  // namespace

void print_failures(const GemmResult& result) {
  const std::string label = label_of(result);
  print_failure(result.ours.name, label, result.ours);
  print_failure(result.dense.name + ", dense,", label, result.dense);
  print_failure(result.ordinary.name + ", ordinary,", label, result.ordinary);
  const std::vector baselines{result.cublas, result.cublaslt, result.cusparselt, result.cublas_fp8};
  for (const std::vector<Timing>& timings : {baselines, result.candidates, result.screened}) {
    for (const Timing& each : timings) print_failure(each.name, label, each);
  }
}

void print_report(const Report& report, const GemmResults& results) {
  for (const GemmResult& result : results) print_failures(result);
  if (report.json) {
    print_json(json_of(report, results));
    return;
  }
  print_heading(report);
  for (const ModeInfo& each : all_modes) {
    if (!report.gpu || std::ranges::count(results, each.mode, &GemmResult::mode) == 0) continue;
    fmt::print("{}: {}\n", each.name, each.meaning);
  }
  if (std::ranges::any_of(results,
                          [](const GemmResult& each) { return each.cublas_fp8.us.has_value(); })) {
    fmt::print("Lt fp8: cuBLASLt is given A in fp8, while our time includes quantising it\n");
  }
  for (const GemmResult& result : results) {
    if (result.candidates.empty() || !result.screened.empty()) continue;
    print_candidates(label_of(result), result.ours, result.candidates);
  }
  print_results(report, results);
  print_summary(report, results);
  print_verdicts(judge_verdicts(results));
}

}  // namespace tilewright::cli
