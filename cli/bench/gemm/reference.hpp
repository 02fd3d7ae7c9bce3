#pragma once

#include "bench/timing/data.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::cli {

/// What follows the product. A term that plays no part has no values.
struct ReferenceTerms {
  double scale;
  double beta;
  Vector c;  ///< All of its elements, in the order of the result's.
  Vector bias;
  Activation activation;
};

/// Computes activation(scale X Y^T + beta C + bias) in float64 for the whole batch, into a dense
/// row-major array on the inputs' device.
void compute_reference(const Matrix& x, const Matrix& y, const ReferenceTerms& terms,
                       Expected* expected);

}  // namespace tilewright::cli
