#include <string>
#include <string_view>
#include <vector>

#include "bench/report/report.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

using EmbeddingResults = std::vector<EmbeddingResult>;

struct Rates {
  explicit Rates(const EmbeddingResult& result)
      : gb_per_s(ratio(result.workload.bytes() / 1e3, result.ours.us)),
        gather_gb_per_s(ratio(result.workload.gathered_bytes() / 1e3, result.gather.us)),
        share_of_gather(ratio(gb_per_s, gather_gb_per_s)) {}

  Figure gb_per_s, gather_gb_per_s, share_of_gather;
};

// An update names none.
std::string kernel_of(const EmbeddingResult& result) {
  return result.workload.optimizer ? "" : result.ours.name;
}

// Of the rows of a group that have one format.
struct Mean {
  std::string_view group;
  std::string_view format;
  std::vector<Rates> rows{};

  // Nothing if a row has no figure: a mean of the others would pass for that of them all.
  [[nodiscard]] Figure geometric(Figure Rates::* figure) const {
    std::vector<double> values;
    for (const Rates& row : rows) {
      const Figure value = row.*figure;
      if (!value) return std::nullopt;
      values.push_back(*value);
    }
    return geometric_mean(values);
  }
};

std::vector<Mean> means_of(const EmbeddingResults& results) {
  std::vector<Mean> means;
  for (const EmbeddingResult& result : results) {
    const Workload& w = result.workload;
    if (!w.is_averaged) continue;
    if (means.empty() || means.back().group != w.group || means.back().format != w.format_name()) {
      means.push_back({w.group, w.format_name()});
    }
    means.back().rows.emplace_back(result);
  }
  return means;
}

Json json_of(const std::string& kernel, const Timing& timing) {
  return {{"kernel", text_or_null(kernel)},
          {"time_us", or_null(timing.us)},
          {"error", text_or_null(timing.error)}};
}

Json json_of(const Report& report, const EmbeddingResult& result) {
  const Workload& w = result.workload;
  const Rates rates(result);
  Json json = {{"group", w.group},
               {"call", w.call()},
               {"format", w.format_name()},
               {"dim", w.dim},
               {"row_bytes", w.row_bytes()},
               {"tables", w.tables()},
               {"rows", w.rows()},
               {"samples", w.samples},
               {"indices", w.indices()},
               {"distribution", w.distribution()},
               {"skipped", text_or_null(result.skipped)}};
  json.update(json_of(kernel_of(result), result.ours));
  json["gb_per_s"] = or_null(rates.gb_per_s);
  json["share_of_limit"] = or_null(share_of_bandwidth(report, rates.gb_per_s));
  json["share_of_gather"] = or_null(rates.share_of_gather);
  json["share_of_best"] = or_null(share_of_best(result.ours, result.candidates));
  json["gather"] = timing_json(result.gather);
  if (!json["gather"].is_null()) json["gather"]["gb_per_s"] = or_null(rates.gather_gb_per_s);
  json["candidates"] = Json::array();
  for (const Timing& each : result.candidates)
    json["candidates"].push_back(json_of(each.name, each));
  return json;
}

Json json_of(const Report& report, const EmbeddingResults& results) {
  Json list = Json::array();
  for (const EmbeddingResult& result : results) list.push_back(json_of(report, result));
  Json json = envelope(report, list);
  json["groups"] = Json::object();
  for (const Mean& mean : means_of(results)) {
    json["groups"][mean.group][mean.format] = {
        {"results", mean.rows.size()},
        {"gb_per_s", or_null(mean.geometric(&Rates::gb_per_s))},
        {"share_of_gather", or_null(mean.geometric(&Rates::share_of_gather))}};
  }
  return json;
}

void print_troubles(const EmbeddingResult& result) {
  const std::string label = result.workload.label();
  if (!result.skipped.empty()) {
    note("skipped {}: {}", label, result.skipped);
  }
  for (const Timing& each : {result.ours, result.gather}) print_failure(each.name, label, each);
  for (const Timing& each : result.candidates) print_failure(each.name, label, each);
}

void print_results(const Report& report, const EmbeddingResults& results) {
  Table table({"group", "call", "format", ">D", ">row bytes", "tables", "bags", "indices", ">us",
               ">GB/s", ">of limit", ">gather us", ">gather GB/s", ">of gather", ">of best",
               "kernel", "faster kernel"});
  for (const EmbeddingResult& result : results) {
    const Workload& w = result.workload;
    const Rates rates(result);
    table.add({std::string(w.group), std::string(w.call()), std::string(w.format_name()),
               std::to_string(w.dim), std::to_string(w.row_bytes()), w.tables_text(), w.bags_text(),
               std::string(w.distribution()),
               result.skipped.empty() ? microseconds(result.ours) : "skipped", rate(rates.gb_per_s),
               percent(share_of_bandwidth(report, rates.gb_per_s)), microseconds(result.gather),
               rate(rates.gather_gb_per_s), percent(rates.share_of_gather),
               percent(share_of_best(result.ours, result.candidates)), kernel_of(result),
               faster_kernel(result.ours, result.candidates)});
  }
  fmt::print("\n");
  table.print();
}

void print_means(const EmbeddingResults& results) {
  fmt::print("\n");
  for (const Mean& mean : means_of(results)) {
    const Figure gb_per_s = mean.geometric(&Rates::gb_per_s);
    if (!gb_per_s) continue;
    fmt::print("{}, {}: {} GB/s, {} of the gather's (geometric mean of {})\n", mean.group,
               mean.format, rate(gb_per_s), percent(mean.geometric(&Rates::share_of_gather)),
               mean.rows.size());
  }
}

}  // namespace

void print_report(const Report& report, const EmbeddingResults& results) {
  for (const EmbeddingResult& result : results) print_troubles(result);
  if (report.json) {
    print_json(json_of(report, results));
    return;
  }
  print_heading(report);
  for (const EmbeddingResult& result : results) {
    if (result.candidates.empty()) continue;
    print_candidates(result.workload.label(), result.ours, result.candidates,
                     result.workload.bytes());
  }
  print_results(report, results);
  print_means(results);
}

}  // namespace tilewright::cli
