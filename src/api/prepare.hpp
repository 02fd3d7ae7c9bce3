// The path of a call, up to the launch: validate, locate, canonicalise, select.
#pragma once

#include "core/call.hpp"
#include "core/problem.hpp"
#include "select/select.hpp"

namespace tilewright {

struct Prepared {
  Product product;
  Plan plan;
  const Profile* profile = nullptr;
  int device = 0;            ///< If the profile is a GPU's.
  bool is_confined = false;  ///< The stream's context cannot run the whole GPU's plan.
};

/// Of a GPU that is present. Throws if there is no such GPU, if the build has no code for it, or if
/// the user's profile is unusable. The reference stays valid.
[[nodiscard]] const Profile& profile_of(int device);

/// The most blocks that a cluster may have in this stream. `example` has clusters, and can run
/// here.
[[nodiscard]] int largest_cluster(const Config& example, int device, Stream stream);

/// Selection behind a small two-way cache. Each thread has its own, so there is no lock.
[[nodiscard]] Plan select_cached(const Problem& problem, const Profile& profile,
                                 int max_cluster = any_cluster);

[[nodiscard]] Prepared prepare(const Call& call);

}  // namespace tilewright
