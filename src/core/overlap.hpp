// Whether strided views share memory. Slices that interleave without touching do not.
#pragma once

#include "tilewright/view.hpp"

namespace tilewright {

// The exact answer is a bounded knapsack problem. Views cut from one array by slicing and
// transposing are settled in a few steps; a contrived pair that outlasts the search counts as
// overlapping. Views must be non-empty, with extents that `validate` accepts.

[[nodiscard]] bool overlaps(const Matrix& first, const Matrix& second);

/// Whether two different elements of `view` have one address.
[[nodiscard]] bool overlaps_itself(const Matrix& view);

}  // namespace tilewright
