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

/// Selection behind a small two-way cache. Each thread has its own, so there is no lock.
[[nodiscard]] Plan select_cached(const Problem& problem, const Profile& profile,
                                 int max_cluster = any_cluster);

[[nodiscard]] Prepared prepare(const Call& call);

}  // namespace tilewright
