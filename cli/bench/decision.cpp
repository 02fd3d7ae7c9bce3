// How long the selector takes to decide. It needs no GPU.
#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "bench/gemm/seeded.hpp"
#include "bench/report/report.hpp"
#include "bench/suites.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

constexpr std::size_t product_count = 4000;
constexpr int repeats = 100;  // One would take less than reading the clock.

struct Samples {
  std::vector<double> new_us;
  std::vector<double> repeated_us;
};

struct DecisionTimes {
  std::string kind;
  std::size_t products;
  double new_us;
  double repeated_us;
};

// Products of a kind have much the same candidates.
std::string kind_of(const Product& product) {
  const std::string_view type = product.permits_tf32()        ? "tf32"
                                : size_of(product.dtype) == 2 ? "16-bit"
                                                              : name_of(product.dtype);
  return fmt::format("{} {}, M {} 128", product.sparse ? "2:4" : "dense", type,
                     product.m <= 128 ? "up to" : "over");
}

DecisionTimes medians_of(const std::string& kind, const Samples& samples) {
  return {kind, samples.new_us.size(), median(samples.new_us), median(samples.repeated_us)};
}

// For all the products, and then for each kind.
std::vector<DecisionTimes> time_decisions() {
  Samples all;
  std::map<std::string, Samples> by_kind;
  std::set<std::string> seen;
  for (const Product& product : seeded_mix(2, product_count)) {
    if (!seen.insert(product.label()).second) continue;
    const std::function<double()> decide = inspect::decision(product.query("h100"));
    const double new_us = wall_us([&] { decide(); });
    const double repeats_us = wall_us([&] {
      for (int i = 0; i < repeats; ++i) decide();
    });
    for (Samples* samples : {&all, &by_kind[kind_of(product)]}) {
      samples->new_us.push_back(new_us);
      samples->repeated_us.push_back(repeats_us / repeats);
    }
  }
  std::vector rows{medians_of("all", all)};
  for (const auto& [kind, samples] : by_kind) rows.push_back(medians_of(kind, samples));
  return rows;
}

Json json_of(const DecisionTimes& row) {
  return {{"kind", row.kind},
          {"products", row.products},
          {"new_us", row.new_us},
          {"repeated_us", row.repeated_us}};
}

}  // namespace

void bench_decisions(bool json) {
  const std::vector<DecisionTimes> rows = time_decisions();
  const DecisionTimes& all = rows.front();
  const auto kinds = std::span(rows).subspan(1);
  const DecisionTimes& worst = *std::ranges::max_element(kinds, {}, &DecisionTimes::new_us);
  if (json) {
    Json each_kind = Json::array();
    for (const DecisionTimes& row : kinds) each_kind.push_back(json_of(row));
    print_json({{"suite", "decision"},
                {"all", json_of(all)},
                {"kinds", each_kind},
                {"worst_kind", json_of(worst)}});
    return;
  }
  Table table({"kind", ">products", ">new us", ">repeated us"});
  for (const DecisionTimes& row : kinds) {
    table.add(
        {row.kind, std::to_string(row.products), fixed(row.new_us, 2), fixed(row.repeated_us, 3)});
  }
  fmt::print("The selector on the h100 profile, by this machine's clock: medians\n\n");
  table.print();
  fmt::print("\nnew: {:.2f} us over {} products; worst {:.2f} us for {}\nrepeated: {:.3f} us\n",
             all.new_us, all.products, worst.new_us, worst.kind, all.repeated_us);
}

}  // namespace tilewright::cli
