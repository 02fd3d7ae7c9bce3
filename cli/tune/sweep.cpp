#include "tune/sweep.hpp"

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>

#include "api/internal.hpp"
#include "bench/gemm/measure.hpp"
#include "bench/suites.hpp"

namespace tilewright::cli {
namespace {

constexpr std::size_t mixed_count = 700;
constexpr std::size_t layer_count = mixed_count / 2;
constexpr std::size_t shallow_count = mixed_count / 5;
constexpr std::size_t narrow_count = mixed_count / 5;
constexpr double max_choice_us = 1000;
constexpr double max_candidate_us = 2000;

constexpr std::size_t max_favourites = 50;
constexpr double favourites_us = 4000;  // A call of each: a slow product gets fewer of them.
constexpr int leaders_of_a_family = 2;
constexpr int outsiders = 4;

const std::string& family_of(const Candidate& candidate) {
  static const auto families = [] {
    std::map<std::string, std::string> by_kernel;
    for (const inspect::Kernel& kernel : inspect::kernels()) by_kernel[kernel.name] = kernel.family;
    return by_kernel;
  }();
  return families.at(candidate.kernel);
}

}  // namespace

std::vector<Product> sweep_products() {
  std::set<std::string> taken;
  for (const Suite& suite : all_suites()) {
    for (const Job& job : suite.jobs) taken.insert(job.product.shape());
  }
  std::vector<Product> products;
  const auto add = [&](const Product& product) {
    if (taken.insert(product.shape()).second) products.push_back(product);
  };
  // In turn, so that a sweep that is cut short is still a fair sample.
  const std::vector<Product> mixed = seeded_mix(1, mixed_count);
  const std::vector<Product> layered = seeded_layers(1, layer_count);
  const std::vector<Product> shallow = seeded_shallow(1, shallow_count);
  const std::vector<Product> few_tiles = seeded_narrow(1, narrow_count);
  for (std::size_t i = 0; i < mixed.size(); ++i) {
    add(mixed[i]);
    if (i % 2 == 1) add(layered[i / 2]);
    if (i % 5 == 0) add(shallow[i / 5]);
    if (i % 5 == 2) add(few_tiles[i / 5]);
  }
  return products;
}

std::vector<Candidate> sweep_candidates(const Explanation& plan, Dice& dice) {
  if (plan.predicted_us > max_choice_us) return {};
  std::vector<Candidate> timed;
  std::vector<Candidate> rest;
  std::map<std::string, int> places;
  double total_us = 0;
  for (const Candidate& each : candidates_within(plan, max_candidate_us)) {
    total_us += each.predicted_us;
    const bool is_favourite = timed.size() < max_favourites && total_us <= favourites_us;
    const bool leads_its_family = ++places[family_of(each)] <= leaders_of_a_family;
    (is_favourite || leads_its_family ? timed : rest).push_back(each);
  }
  for (int i = 0; i < outsiders && !rest.empty(); ++i) {
    std::swap(rest[dice.below(rest.size())], rest.back());
    timed.push_back(rest.back());
    rest.pop_back();
  }
  return timed;
}

}  // namespace tilewright::cli
