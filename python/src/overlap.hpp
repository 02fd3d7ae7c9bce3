// Quick tests on arrays of any rank. A "no" is certain; a "yes" may be mere interleaving.
#pragma once

#include "array.hpp"

namespace tilewright::python {

/// No for any array cut from a dense one by slicing and permuting. It must not be empty.
[[nodiscard]] bool may_overlap_itself(const Array& array);

[[nodiscard]] bool may_overlap(const Array& first, const Array& second);

}  // namespace tilewright::python
