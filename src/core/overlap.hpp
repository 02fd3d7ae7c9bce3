// Whether strided views share memory. Slices that interleave without touching do not.
#pragma once

#include <cstdint>
#include <span>

#include "tilewright/export.hpp"
#include "tilewright/view.hpp"

namespace tilewright {

struct Dimension {
  std::int64_t size = 1;
  std::int64_t stride = 0;  ///< In elements.
};

/// The memory of an array of any rank.
struct Footprint {
  const void* data;
  DType dtype;
  std::span<const Dimension> dimensions;
};

// The exact answer is a bounded knapsack problem. Views cut from one array by slicing and
// transposing are settled in a few steps; a contrived pair that outlasts the search counts as
// overlapping. Views must be non-empty, with extents that `validate` accepts.

[[nodiscard]] TILEWRIGHT_API bool overlaps(const Footprint& first, const Footprint& second);
[[nodiscard]] bool overlaps(const Matrix& first, const Matrix& second);

/// Whether two different elements of `view` have one address.
[[nodiscard]] TILEWRIGHT_API bool overlaps_itself(const Footprint& view);
[[nodiscard]] bool overlaps_itself(const Matrix& view);

}  // namespace tilewright
