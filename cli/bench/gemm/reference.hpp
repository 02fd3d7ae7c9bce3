#pragma once

#include "bench/timing/data.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::cli {

/// Computes activation(`scale` X Y^T + bias) in float64 for the whole batch, into a dense row-major
/// array on the inputs' device. `bias` has no values if there is none.
void compute_reference(const Matrix& x, const Matrix& y, double scale, const Vector& bias,
                       Activation activation, Expected* expected);

}  // namespace tilewright::cli
