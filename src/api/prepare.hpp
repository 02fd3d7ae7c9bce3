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
  int device = 0;  ///< If the profile is a GPU's.
};

[[nodiscard]] Prepared prepare(const Call& call);

}  // namespace tilewright
