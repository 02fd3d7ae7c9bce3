// A product that is described by its sizes alone.
#pragma once

#include "core/problem.hpp"
#include "tilewright/explain.hpp"

namespace tilewright {

/// In canonical form, with null operands. Throws if a call with such operands would. One B
/// serves the whole batch if it is packed, or `shares_b`.
[[nodiscard]] Product product_of(const Query& query, bool shares_b = false);

}  // namespace tilewright
