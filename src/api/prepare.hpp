// The path of a call, up to the launch: validate, locate, canonicalise, select.
#pragma once

#include <optional>
#include <string_view>

#include "core/call.hpp"
#include "core/problem.hpp"
#include "select/select.hpp"
#include "tilewright/explain.hpp"

namespace tilewright {

/// Where a call runs, or would.
struct Target {
  /// A device that is present.
  Target(Device where, Stream on);
  /// One that is only described, and so has no stream.
  explicit Target(const Profile& described) : profile(&described) {}

  /// If the stream's context is too small for the configuration's clusters, the most blocks that
  /// one may have there.
  [[nodiscard]] std::optional<int> confines(const Config& config) const;

  const Profile* profile;
  int device = -1;  ///< If it is a GPU that is present.
  Stream stream = nullptr;
};

struct Prepared {
  Product product;
  Plan plan;
  Target target;
  bool is_confined = false;  ///< The stream's context cannot run the whole GPU's plan.
};

/// Of a GPU that is present. Throws if there is no such GPU, if the build has no code for it, or if
/// the user's profile is unusable. The reference stays valid.
[[nodiscard]] const Profile& profile_of(int device);

/// Of a device as a `Query` names it.
[[nodiscard]] const Profile& profile_for(std::string_view device);

/// The most blocks that a cluster may have in this stream. `example` has clusters, and can run
/// here.
[[nodiscard]] int largest_cluster(const Config& example, int device, Stream stream);

/// Selection behind a small two-way cache. Each thread has its own, so there is no lock.
[[nodiscard]] Plan select_cached(const Problem& problem, const Profile& profile,
                                 int max_cluster = any_cluster);

/// Under `TILEWRIGHT_LOG`, once for each problem.
void log_plan(const Problem& problem, const Profile& profile, const Plan& plan);

/// Null for an empty name.
[[nodiscard]] inline const Config* forced_by(std::string_view kernel) {
  return kernel.empty() ? nullptr : &config_named(kernel);
}

/// `forced` may be null. Throws if it cannot run the product.
[[nodiscard]] Prepared prepare(const Product& product, const Target& target, const Config* forced);

[[nodiscard]] Prepared prepare(const Call& call);

/// What `explain` says of a plan.
[[nodiscard]] Candidate candidate_of(const Plan& plan, const Product& product);

}  // namespace tilewright
