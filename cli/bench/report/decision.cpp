// The report of the selector's times.
#include "bench/decision.hpp"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "bench/report/report.hpp"
#include "bench/suites.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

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
