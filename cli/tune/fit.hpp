// From measured times to a profile. The same arguments give the same result, and need no GPU.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/internal.hpp"

namespace tilewright::cli {

struct KernelTime {
  std::string kernel;
  double us = 0;
};

struct Measured {
  Query query;  ///< Its device is ignored.
  std::vector<KernelTime> timings;
};

/// The times that the cost model can predict, which are its samples.
struct Dataset {
  /// `gpu` is from `inspect::describe_gpu`.
  Dataset(std::string_view gpu, std::span<const Measured> all);

  inspect::CostModel model;
  std::vector<std::vector<double>> products_us;  ///< For each product that has any.
  std::vector<inspect::Fastest> fastest;         ///< Likewise.
  int skipped = 0;  ///< Times of kernels that this build lacks, or that refuse their product.
};

/// How well a model chooses among the timed kernels of some products.
struct Accuracy {
  int products = 0;         ///< The rest is 0 if there are none.
  double mean_share = 0;    ///< The best time over that of the choice: the geometric mean...
  double worst_share = 0;   ///< ...and the least.
  double median_error = 0;  ///< Of the choice's predicted time, as a share of its measured one.
};

[[nodiscard]] Accuracy accuracy_of(const inspect::Parameters& parameters, const Dataset& data);

/// Starts from the defaults, and keeps those on which no time bears. It has no corrections.
[[nodiscard]] inspect::Parameters fit_constants(const Dataset& data);

/// Adds corrections to parameters that have none, for the designs that have timings enough.
[[nodiscard]] inspect::Parameters learn_corrections(inspect::Parameters plain, const Dataset& data);

struct Tuning {
  inspect::WrittenProfile profile;
  Accuracy fitted;  ///< Both are of the model alone, without the pins.
  Accuracy held_out;
  int skipped = 0;
};

/// Fits a profile, and pins the fastest kernel of each of `pinned`. `previous` is the text that it
/// is to replace.
[[nodiscard]] Tuning tune(std::string_view gpu, std::span<const Measured> fitted,
                          std::span<const Measured> held_out, std::span<const Measured> pinned,
                          std::string_view previous = {});

}  // namespace tilewright::cli
