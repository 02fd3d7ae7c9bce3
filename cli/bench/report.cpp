#include "bench/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/dtype.hpp"
#include "output.hpp"

namespace tilewright::cli {
namespace {

using Figure = std::optional<double>;

Figure ratio(Figure numerator, Figure denominator) {
  return numerator && denominator ? Figure(*numerator / *denominator) : std::nullopt;
}

// The roofline: the time of the bytes or of the arithmetic, whichever is longer.
Figure limit_us(const Report& report, const Product& product) {
  if (!report.gpu) return std::nullopt;
  const inspect::Limits& gpu = *report.gpu;
  double tflops = gpu.tensor_tflops;
  if (product.dtype == f32) tflops = product.permits_tf32() ? tflops / 2 : gpu.f32_tflops;
  if (product.dtype == e4m3) tflops *= 2;
  if (tflops <= 0 || gpu.memory_gb_per_s <= 0) return std::nullopt;
  return std::max(product.bytes() / gpu.memory_gb_per_s / 1e3, product.flops() / tflops / 1e6);
}

std::vector<KernelTiming> fastest_first(std::vector<KernelTiming> candidates) {
  std::ranges::stable_sort(candidates, {},
                           [](const KernelTiming& each) { return each.timing.rank(); });
  return candidates;
}

// What follows from a result's times. More is better.
struct Figures {
  Figures(const Report& report, const Result& result)
      : tflops(ratio(result.product.flops() / 1e6, result.ours.timing.us)),
        gb_per_s(ratio(result.product.bytes() / 1e3, result.ours.timing.us)),
        share_of_limit(ratio(limit_us(report, result.product), result.ours.timing.us)),
        vs_cublas(ratio(result.cublas.us, result.ours.timing.us)),
        vs_cublaslt(ratio(result.cublaslt.us, result.ours.timing.us)) {
    const auto field = fastest_first(result.candidates);
    for (const KernelTiming& each : field) {
      if (each.plan.kernel != result.ours.plan.kernel) continue;
      share_of_best = ratio(field.front().timing.us, each.timing.us);
    }
  }

  Figure tflops;
  Figure gb_per_s;
  Figure share_of_limit;
  Figure vs_cublas;
  Figure vs_cublaslt;
  Figure share_of_best;
};

std::string fixed(Figure figure, int decimals) {
  return figure ? fmt::format("{:.{}f}", *figure, decimals) : "";
}

// At least three significant digits, for rates from a CPU's to a GPU's.
std::string rate(Figure figure) {
  if (!figure) return "";
  return fixed(figure, std::max(0, 2 - static_cast<int>(std::floor(std::log10(*figure)))));
}

std::string percent(Figure figure) { return figure ? fmt::format("{:.1f}%", *figure * 100) : ""; }

std::string times(Figure figure) { return figure ? fmt::format("{:.2f}x", *figure) : ""; }

std::string microseconds(const Timing& timing) {
  return timing.error.empty() ? fixed(timing.us, 2) : "FAILED";
}

// A figure that compares across shapes.
struct Score {
  const char* key;
  const char* title;
  Figure Figures::* figure;
  std::string (*text)(Figure);
};

constexpr std::array scores{
    Score{"share_of_limit", "of the hardware limit", &Figures::share_of_limit, percent},
    Score{"vs_cublas", "vs cuBLAS", &Figures::vs_cublas, times},
    Score{"vs_cublaslt", "vs cuBLASLt's best", &Figures::vs_cublaslt, times},
    Score{"share_of_best", "of the best candidate", &Figures::share_of_best, percent},
};

struct Summary {
  Mode mode;
  Score score;
  int shapes = 0;
  double geomean = 0;
  double worst = std::numeric_limits<double>::infinity();
  std::string worst_label{};
};

std::vector<Summary> summarize(const Report& report) {
  std::vector<Summary> summaries;
  for (const ModeInfo& each : all_modes) {
    for (const Score& score : scores) {
      Summary summary{.mode = each.mode, .score = score};
      double log_sum = 0;
      for (const Result& result : report.results) {
        const Figure figure = Figures(report, result).*score.figure;
        if (result.mode != each.mode || !figure) continue;
        ++summary.shapes;
        log_sum += std::log(*figure);
        if (*figure >= summary.worst) continue;
        summary.worst = *figure;
        summary.worst_label = result.product.label();
      }
      if (summary.shapes == 0) continue;
      summary.geomean = std::exp(log_sum / summary.shapes);
      summaries.push_back(summary);
    }
  }
  return summaries;
}

Json json_of(const Timing& timing) {
  if (!timing.us && timing.error.empty()) return nullptr;
  return {{"time_us", or_null(timing.us)},
          {"error", timing.error.empty() ? Json() : Json(timing.error)}};
}

Json json_of(const KernelTiming& run) {
  Json json = {{"kernel", run.plan.kernel},
               {"predicted_us", run.plan.predicted_us},
               {"bound", run.plan.bound}};
  json.update(json_of(run.timing));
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
               {"mode", info(result.mode).name}};
  json.update(json_of(result.ours));
  json["tflops"] = or_null(figures.tflops);
  json["gb_per_s"] = or_null(figures.gb_per_s);
  for (const Score& score : scores) json[score.key] = or_null(figures.*score.figure);
  json["cublas"] = json_of(result.cublas);
  json["cublaslt"] = json_of(result.cublaslt);
  json["candidates"] = Json::array();
  for (const KernelTiming& each : result.candidates) json["candidates"].push_back(json_of(each));
  return json;
}

Json json_of(const Report& report) {
  Json json = {{"device", report.gpu ? report.gpu->name : "cpu"},
               {"cublas_version", or_null(report.cublas_version)},
               {"suite", report.suite.empty() ? Json() : Json(report.suite)},
               {"complete", report.complete},
               {"results", Json::array()},
               {"summary", Json::object()}};
  for (const Result& result : report.results) json["results"].push_back(json_of(report, result));
  for (const Summary& each : summarize(report)) {
    json["summary"][std::string(info(each.mode).name)][each.score.key] = {
        {"shapes", each.shapes},
        {"geomean", each.geomean},
        {"worst", each.worst},
        {"worst_shape", each.worst_label}};
  }
  return json;
}

void print_heading(const Report& report) {
  if (!report.gpu) {
    fmt::print("CPU back end (no GPU), timed by the wall clock\n");
    return;
  }
  fmt::print("{}: {:.0f} GB/s, {:.0f} TFLOP/s in 16 bits", report.gpu->name,
             report.gpu->memory_gb_per_s, report.gpu->tensor_tflops);
  if (report.cublas_version) fmt::print("; cuBLAS {}", *report.cublas_version);
  fmt::print("\n");
  for (const ModeInfo& each : all_modes) {
    if (std::ranges::count(report.results, each.mode, &Result::mode) == 0) continue;
    fmt::print("{}: {}\n", each.name, each.meaning);
  }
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
  Table table({"MxNxK", "type", "mode", ">us", ">TFLOP/s", ">GB/s", ">of limit", ">cuBLAS us",
               ">vs cuBLAS", ">best Lt us", ">vs Lt", ">of best", "kernel"});
  for (const Result& result : report.results) {
    const Product& product = result.product;
    const Figures figures(report, result);
    table.add({product.shape(), product.format(), std::string(info(result.mode).name),
               microseconds(result.ours.timing), rate(figures.tflops), rate(figures.gb_per_s),
               percent(figures.share_of_limit), microseconds(result.cublas),
               times(figures.vs_cublas), microseconds(result.cublaslt), times(figures.vs_cublaslt),
               percent(figures.share_of_best), result.ours.plan.kernel});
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
    fmt::print("{}: {} {}", info(each.mode).name, each.score.text(each.geomean), each.score.title);
    if (several(each)) {
      fmt::print(" (geometric mean of {}); worst {} at {}", each.shapes,
                 each.score.text(each.worst), each.worst_label);
    }
    fmt::print("\n");
  }
}

void print_failures(const Result& result) {
  const auto print = [&](std::string_view name, const Timing& timing) {
    if (timing.error.empty()) return;
    fmt::print(stderr, "tilewright: {} on {}, {}: {}\n", name, result.product.label(),
               info(result.mode).name, timing.error);
  };
  print(result.ours.plan.kernel, result.ours.timing);
  print("cuBLAS", result.cublas);
  print("cuBLASLt", result.cublaslt);
  for (const KernelTiming& each : result.candidates) print(each.plan.kernel, each.timing);
}

}  // namespace

void print_report(const Report& report, bool json) {
  for (const Result& result : report.results) print_failures(result);
  if (json) {
    print_json(json_of(report));
    return;
  }
  print_heading(report);
  for (const Result& result : report.results) {
    if (!result.candidates.empty()) print_candidates(result);
  }
  print_results(report);
  print_summary(report);
}

}  // namespace tilewright::cli
