// Random products that are the same on every machine.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "common/product.hpp"

namespace tilewright::cli {

/// The standard fixes an engine's numbers, though not a distribution's.
class Dice {
 public:
  explicit Dice(std::uint32_t seed) : engine_(seed) {}

  [[nodiscard]] std::size_t below(std::size_t count) { return engine_() % count; }

  [[nodiscard]] auto one_of(const auto& values) { return values.at(below(values.size())); }

  [[nodiscard]] std::int64_t log_uniform(double low, double high, std::int64_t multiple = 1) {
    const double size = low * std::pow(high / low, static_cast<double>(engine_()) * 0x1p-32);
    return std::llround(size / static_cast<double>(multiple)) * multiple;
  }

 private:
  std::mt19937 engine_;
};

/// Whether it fits the memory of a run, and takes an H100 about a millisecond at most.
[[nodiscard]] bool is_affordable(const Product& product);

/// Products with a 2:4 weight, some of which gain from it and some not.
[[nodiscard]] std::vector<Product> seeded_sparse(std::uint32_t seed, std::size_t count);

/// Products of every kind, in no order, each of which takes an H100 under a millisecond.
[[nodiscard]] std::vector<Product> seeded_mix(std::uint32_t seed, std::size_t count);

/// Such layers as models have: large weights in round sizes, with a few tokens or with many.
[[nodiscard]] std::vector<Product> seeded_layers(std::uint32_t seed, std::size_t count);

/// The same layers in every quantised format. Most have a few tokens, and a quarter of the weights
/// are small.
[[nodiscard]] std::vector<Product> seeded_quantized(std::uint32_t seed, std::size_t count);

/// The same layers, dense and in both layouts, with a number of tokens in this range.
[[nodiscard]] std::vector<Product> seeded_tokens(std::uint32_t seed, std::size_t count,
                                                 double fewest, double most);

/// Products that take an H100 a few milliseconds, at the limit of its power.
[[nodiscard]] std::vector<Product> seeded_large(std::uint32_t seed, std::size_t count);

/// Products with a short K, dense and 2:4, whose time goes to launching and to writing D.
[[nodiscard]] std::vector<Product> seeded_shallow(std::uint32_t seed, std::size_t count);

/// Products with many tokens, a short N and a long K, whose few tiles may have to share K.
[[nodiscard]] std::vector<Product> seeded_narrow(std::uint32_t seed, std::size_t count);

}  // namespace tilewright::cli
