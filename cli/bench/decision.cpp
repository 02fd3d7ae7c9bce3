#include "bench/decision.hpp"

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "bench/gemm/seeded.hpp"
#include "bench/timing/harness.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

constexpr std::size_t product_count = 4000;
constexpr int repeats = 100;  // One would take less than reading the clock.

struct Samples {
  std::vector<double> new_us;
  std::vector<double> repeated_us;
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

}  // namespace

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

}  // namespace tilewright::cli
