#include "tune/sweep.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "api/internal.hpp"
#include "bench/gemm/everyday.hpp"
#include "bench/gemm/measure.hpp"
#include "bench/suites.hpp"

namespace tilewright::cli {
namespace {

constexpr std::uint32_t sweep_seed = 1;
constexpr double max_choice_us = 3000;
constexpr double max_candidate_us = 4000;

constexpr std::size_t min_favourites = 12;
constexpr std::size_t max_favourites = 40;
constexpr double favourites_us = 4000;  // A call of each: a slow product gets fewer of them.
constexpr int leaders_of_a_family = 2;
constexpr int outsiders = 4;

// Spreads each list evenly through the whole, so that a sweep that is cut short is still fair.
std::vector<Product> interleaved(std::initializer_list<std::vector<Product>> lists) {
  std::multimap<double, Product> by_place;
  for (const std::vector<Product>& list : lists) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      by_place.emplace(static_cast<double>(i) / static_cast<double>(list.size()), list[i]);
    }
  }
  std::vector<Product> products;
  products.reserve(by_place.size());
  for (const auto& [place, product] : by_place) products.push_back(product);
  return products;
}

}  // namespace

std::vector<Product> sweep_products() {
  std::set<std::string> taken;
  for (const Suite& suite : all_suites()) {
    for (const Job& job : suite.jobs) taken.insert(job.product.shape());
  }
  std::vector<Product> everyday;
  for (const EverydayProduct& each : seeded_everyday(sweep_seed, 130))
    everyday.push_back(each.product);

  std::vector<Product> products;
  for (const Product& product : interleaved(
           {seeded_mix(sweep_seed, 1080), everyday, seeded_layers(sweep_seed, 600),
            seeded_tokens(sweep_seed, 1200, 129, 1500), seeded_tokens(sweep_seed + 1, 400, 1, 128),
            seeded_large(sweep_seed, 100), seeded_shallow(sweep_seed, 240),
            seeded_narrow(sweep_seed, 240), seeded_quantized(sweep_seed, 1200)})) {
    if (taken.insert(product.shape()).second) products.push_back(product);
  }
  return products;
}

Mode sweep_mode(const Product& product, Dice& dice) {
  // The hint matters most to few tokens, whose weight is most of the work.
  const bool has_few_tokens = product.m <= 128 && product.batch == 1;
  if (has_few_tokens && product.scheme) {  // Such a weight is hardly ever written.
    return dice.below(5) == 0 ? Mode::plain : Mode::chained;
  }
  return dice.below(has_few_tokens ? 2 : 8) == 0 ? Mode::chained : Mode::plain;
}

std::vector<Candidate> sweep_candidates(const Explanation& plan, Dice& dice) {
  if (plan.predicted_us > max_choice_us) return {};
  std::vector<Candidate> timed;
  std::vector<Candidate> rest;
  std::map<std::string_view, int> places;
  double total_us = 0;
  for (const Candidate& each : candidates_within(plan, max_candidate_us)) {
    total_us += each.predicted_us;
    const bool is_favourite =
        timed.size() < (total_us <= favourites_us ? max_favourites : min_favourites);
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

std::vector<Timing> sweep_timings(const Autotuner& tuner, const Product& product,
                                  const std::vector<Candidate>& candidates, Mode mode) {
  constexpr double least_us = 5;  // A shorter time would drown in the other product's noise.
  std::vector<Timing> timings = tuner.time_quickly(product, candidates, mode);
  if (mode != Mode::chained || product.m > 128 || candidates.front().predicted_us < least_us) {
    return timings;
  }
  const std::vector<Timing> others = tuner.time_after_another(product, candidates);
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (others[i].failed()) timings[i] = others[i];
    if (std::optional<double>& us = timings[i].us) us = (*us + others[i].us.value_or(0)) / 2;
  }
  return timings;
}

}  // namespace tilewright::cli
