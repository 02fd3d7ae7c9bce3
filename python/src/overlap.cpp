#include "overlap.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/dtype.hpp"

namespace tilewright::python {
namespace {

struct Span {
  std::intptr_t begin = 0;
  std::intptr_t end = 0;
};

Span span_of(const Array& array) {
  const auto first = reinterpret_cast<std::intptr_t>(array.data);
  Span span{first, first + size_of(array.dtype)};
  for (const auto [size, stride] : array.dimensions) {
    if (size == 0) return {};
    (stride < 0 ? span.begin : span.end) += (size - 1) * stride * size_of(array.dtype);
  }
  return span;
}

}  // namespace

bool may_overlap_itself(const Array& array) {
  std::vector<Dimension> dimensions = array.dimensions;
  std::ranges::sort(dimensions, {}, [](Dimension dimension) { return std::abs(dimension.stride); });
  std::int64_t reach = 0;
  for (const auto [size, stride] : dimensions) {
    if (size > 1 && std::abs(stride) <= reach) return true;
    reach += (size - 1) * std::abs(stride);
  }
  return false;
}

bool may_overlap(const Array& first, const Array& second) {
  const Span left = span_of(first);
  const Span right = span_of(second);
  return left.begin < right.end && right.begin < left.end;
}

}  // namespace tilewright::python
