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

  // These touch nothing of Python's.

  /// Runs the calls and returns 0, or only checks them and returns the size of the workspace that
  /// `run` then needs.
  [[nodiscard]] std::size_t attempt() const;

  void run() const;
};

}  // namespace tilewright::python
