#include "bench/report/report.hpp"

#include <algorithm>
#include <cmath>

#include "common/text.hpp"

namespace tilewright::cli {

Figure ratio(Figure numerator, Figure denominator) {
  return numerator && denominator ? Figure(*numerator / *denominator) : std::nullopt;
}

Figure share_of_bandwidth(const Report& report, Figure gb_per_s) {
  if (!report.gpu || report.gpu->memory_gb_per_s <= 0) return std::nullopt;
  return ratio(gb_per_s, report.gpu->memory_gb_per_s);
}

Figure share_of_best(const Timing& ours, const std::vector<Timing>& candidates) {
  const auto same = std::ranges::find(candidates, ours.name, &Timing::name);
  if (same == candidates.end()) return std::nullopt;
  return ratio(std::ranges::min_element(candidates, {}, &Timing::rank)->us, same->us);
}

std::string faster_kernel(const Timing& ours, const std::vector<Timing>& candidates) {
  const auto best = std::ranges::min_element(candidates, {}, &Timing::rank);
  return best == candidates.end() || best->name == ours.name ? "" : best->name;
}

double geometric_mean(const std::vector<double>& values) {
  double log_sum = 0;
  for (const double value : values) log_sum += std::log(value);
  return std::exp(log_sum / static_cast<double>(values.size()));
}

std::string fixed(Figure figure, int decimals) {
  return figure ? fmt::format("{:.{}f}", *figure, decimals) : "";
}

std::string percent(Figure figure) { return figure ? fmt::format("{:.1f}%", *figure * 100) : ""; }

std::string times(Figure figure) { return figure ? fmt::format("{:.2f}x", *figure) : ""; }

std::string rate(Figure figure) {
  if (!figure) return "";
  return fixed(figure, std::max(0, 2 - static_cast<int>(std::floor(std::log10(*figure)))));
}

std::string microseconds(const Timing& timing) {
  return timing.error.empty() ? fixed(timing.us, 2) : "FAILED";
}

Json timing_json(const Timing& timing) {
  if (!timing.us && timing.error.empty()) return nullptr;
  return {{"time_us", or_null(timing.us)}, {"error", text_or_null(timing.error)}};
}

Json envelope(const Report& report, const Json& results) {
  return {{"device", report.gpu ? report.gpu->name : "cpu"},
          {"cublas_version", or_null(report.cublas_version)},
          {"cusparselt_version", or_null(report.cusparselt_version)},
          {"suite", text_or_null(report.suite)},
          {"complete", report.complete},
          {"results", results}};
}

void print_heading(const Report& report) {
  if (!report.gpu) {
    fmt::print("CPU back end (no GPU), timed by the wall clock\n");
    return;
  }
  fmt::print("{}: {:.0f} GB/s, {:.0f} TFLOP/s in 16 bits", report.gpu->name,
             report.gpu->memory_gb_per_s, report.gpu->tensor_tflops);
  if (report.cublas_version) fmt::print("; cuBLAS {}", *report.cublas_version);
  if (report.cusparselt_version) fmt::print("; cuSPARSELt {}", *report.cusparselt_version);
  fmt::print("\n");
}

void print_candidates(const std::string& label, const Timing& ours,
                      const std::vector<Timing>& candidates, Figure bytes) {
  fmt::print("\n{}\n", label);
  Table table({"candidate", ">us", ">GB/s", ">predicted us", "bound", ""});
  for (const Timing& each : fastest_first(candidates)) {
    table.add({each.name, microseconds(each), rate(ratio(ratio(bytes, 1e3), each.us)),
               each.bound.empty() ? "" : fixed(each.predicted_us, 2), each.bound,
               each.name == ours.name ? "<- chosen" : ""});
  }
  table.print();
}

void print_failure(std::string_view name, std::string_view label, const Timing& timing) {
  if (timing.error.empty()) return;
  note("{} on {}: {}", name, label, timing.error);
}

void print_report(const Report& report, const std::vector<Packing>& packings) {
  Json results = Json::array();
  Table table({"NxK", "type", "order", "call", ">us", ">GB/s", ">of limit"});
  for (const auto& [product, conversions] : packings) {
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
  if (report.json) {
    print_json(envelope(report, results));
    return;
  }
  print_heading(report);
  fmt::print("\n");
  table.print();
}

}  // namespace tilewright::cli
