// The named workloads of `bench --suite`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "bench/timing/harness.hpp"
#include "common/product.hpp"

namespace tilewright::cli {

struct Job {
  Product product;
  std::vector<Mode> modes;
  std::string_view group{};  ///< Its products have a summary of their own.

  [[nodiscard]] std::string label() const { return product.label(); }
};

struct Suite {
  enum class Kind : std::uint8_t {
    products,
    without_baselines,
    best,     ///< As `--best` does.
    packing,  ///< As `--pack` does.
    embeddings,
    decisions,
    python_calls,
  };

  std::string_view name{};
  std::vector<Job> jobs{};
  Kind kind = Kind::products;
};

[[nodiscard]] std::vector<Suite> all_suites();

/// Throws a UsageError if there is no such suite.
[[nodiscard]] Suite find_suite(std::string_view name);

/// Times the selector on new and repeated problems, on the H100's profile, and prints the result.
void bench_decisions(bool json);

}  // namespace tilewright::cli
