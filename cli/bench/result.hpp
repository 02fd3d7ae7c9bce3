// What `bench` finds.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "bench/embedding/workload.hpp"
#include "bench/mode.hpp"
#include "product.hpp"
#include "tilewright/explain.hpp"

namespace tilewright::cli {

/// A time, or why there is none. With neither, nothing was run.
struct Timing {
  std::optional<double> us{};
  std::string error{};

  /// Sorts the fastest first, and failures last.
  [[nodiscard]] double rank() const { return us.value_or(std::numeric_limits<double>::infinity()); }
};

struct KernelTiming {
  Candidate plan;
  Timing timing;
};

/// One product in one mode.
struct Result {
  Product product;
  Mode mode = Mode::plain;
  std::string group{};  ///< The part of a suite that it is summed up with.
  KernelTiming ours{};
  KernelTiming dense{};  ///< Beside a sparse product, our kernel for the same weight unpacked.
  std::optional<double> predicted_speedup{};  ///< Of `ours` over `dense`.
  KernelTiming ordinary{};  ///< Beside a batch-invariant product, our kernel without that hint.
  Timing cublas{};
  Timing cublaslt{};
  Timing cusparselt{};
  std::vector<KernelTiming> candidates{};  ///< All, or with --best the last few, the choice first.
  std::vector<KernelTiming> screened{};    ///< With --best, the quick timings that found those few.

  /// Whether all our kernels ran and were right. A peer's failure is not ours.
  [[nodiscard]] bool right() const {
    const auto failed = [](const KernelTiming& each) { return !each.timing.error.empty(); };
    return !failed(ours) && !failed(dense) && !failed(ordinary) &&
           std::ranges::none_of(candidates, failed) && std::ranges::none_of(screened, failed);
  }
};

/// One whole call that converts a weight.
struct Conversion {
  std::string name;
  double bytes = 0;  ///< Read and written.
  double us = 0;
};

/// The conversions of one product's B.
struct Packing {
  Product product;
  std::vector<Conversion> conversions;
};

struct NamedTiming {
  std::string kernel;
  Timing timing;
};

/// One lookup or update.
struct EmbeddingResult {
  Workload workload;
  std::string skipped{};  ///< Why it was not run, if it was not.
  NamedTiming ours{};     ///< An update names no kernel.
  Timing gather{};
  std::vector<NamedTiming> candidates{};  ///< With --all, the choice first.

  [[nodiscard]] bool right() const {
    const auto failed = [](const NamedTiming& each) { return !each.timing.error.empty(); };
    return !failed(ours) && gather.error.empty() && std::ranges::none_of(candidates, failed);
  }
};

struct Report {
  std::optional<inspect::Limits> gpu;  ///< Nothing on the CPU back end.
  std::optional<std::string> cublas_version{};
  std::optional<std::string> cusparselt_version{};
  std::string suite{};
  std::vector<Result> results{};
  std::vector<Packing> packings{};
  std::vector<EmbeddingResult> embeddings{};
  bool complete = false;

  [[nodiscard]] bool empty() const {
    return results.empty() && packings.empty() && embeddings.empty();
  }

  [[nodiscard]] bool right() const {
    return std::ranges::all_of(results, &Result::right) &&
           std::ranges::all_of(embeddings, &EmbeddingResult::right);
  }
};

}  // namespace tilewright::cli
