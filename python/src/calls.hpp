// A product of arrays of any rank, as one call to the library or a loop of them.
#pragma once

#include <cstddef>

#include "array.hpp"
#include "geometry.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::python {

struct Calls {
  const Geometry& geometry;  ///< Already folded.
  const Array& a;
  const Array& b;
  const Array* c;  ///< May be null, as may the scales.
  const Array* scale_a;
  const Array* scale_b;
  const Array& d;
  Options options;

  /// Checks every call, so that none is refused after another has written. Returns the size of a
  /// workspace that serves them all.
  [[nodiscard]] std::size_t check() const;

  /// Touches nothing of Python's.
  void run() const;
};

}  // namespace tilewright::python
