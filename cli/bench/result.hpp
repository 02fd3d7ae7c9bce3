// What `bench` finds.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "api/inspect.hpp"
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
  KernelTiming ours{};
  Timing cublas{};
  Timing cublaslt{};
  std::vector<KernelTiming> candidates{};  ///< With --all, in the selector's order.

  /// Whether all our kernels ran and were right. A peer's failure is not ours.
  [[nodiscard]] bool right() const {
    const auto timed = [](const KernelTiming& each) { return each.timing.us.has_value(); };
    return timed(ours) && std::ranges::all_of(candidates, timed);
  }
};

struct Report {
  std::optional<inspect::Limits> gpu;  ///< Nothing on the CPU back end.
  std::optional<std::string> cublas_version{};
  std::string suite{};
  std::vector<Result> results{};
  bool complete = false;
};

}  // namespace tilewright::cli
