// The right answer: a plain float64 loop, and how far the GPU's arithmetic may stray from it.
#pragma once

#include <string>

#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright::test {

/// Lists the elements of `d` that `matmul` cannot rightly have given. Empty if there are none.
///
/// Each element has its own bound, from K, the types, the hints and the size of its terms. Where
/// the terms are integers whose every partial sum fits the accumulator, the bound is zero: only one
/// value is right.
///
/// B may be f32 whatever A is. `sums_in_fp8` says that tensor cores multiplied their fp8 codes.
[[nodiscard]] std::string wrong_elements(const Matrix& a, const Matrix& b, const Matrix& d,
                                         const Options& options = {}, bool sums_in_fp8 = false);

}  // namespace tilewright::test
