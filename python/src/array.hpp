// An array of any framework, as the rest of the extension sees it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/internal.hpp"
#include "tilewright/quantized.hpp"
#include "tilewright/sparse.hpp"
#include "tilewright/view.hpp"

namespace tilewright::python {

using Shape = std::vector<std::int64_t>;

struct Array {
  std::string_view name;  ///< The argument that it came from.
  std::byte* data = nullptr;
  DType dtype = f32;
  Device device = host;
  std::vector<Dimension> dimensions{};
  bool is_constant = false;
  bool is_packed = false;  ///< A 2:4 or quantised weight, whose strides are 0.
  std::optional<quantized::Shape> quantized{};

  [[nodiscard]] std::size_t rank() const { return dimensions.size(); }

  [[nodiscard]] bool is_empty() const {
    return std::ranges::find(dimensions, 0, &Dimension::size) != dimensions.end();
  }

  /// Counts from the last dimension. Those before the first broadcast.
  [[nodiscard]] Dimension from_end(std::size_t index) const {
    return index < rank() ? dimensions[rank() - 1 - index] : Dimension{};
  }

  [[nodiscard]] Shape shape() const {
    Shape sizes;
    for (const Dimension& dimension : dimensions) sizes.push_back(dimension.size);
    return sizes;
  }
};

/// As Python prints a tuple.
inline std::string describe(const Shape& shape) {
  std::string sizes;
  for (const std::int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return "(" + sizes + (shape.size() == 1 ? ",)" : ")");
}

inline std::string describe(const Array& array) {
  return std::string(array.name) + " has shape " + describe(array.shape());
}

inline Matrix as_matrix(const Array& array) {
  if (array.rank() != 2) reject(describe(array), "; it must have two dimensions");
  const Dimension rows = array.dimensions[0], cols = array.dimensions[1];
  return strided(array.data, array.dtype, rows.size, cols.size, rows.stride, cols.stride)
      .on(array.device);
}

/// Calls `visit` with the library's view of a packed weight.
template <class Visit>
auto visit_packed(const Array& weight, const Visit& visit) {
  if (weight.quantized) {
    return visit(
        quantized::Weight{weight.data, *weight.quantized, weight.device, weight.is_constant});
  }
  return visit(sparse::Weight{weight.data, weight.dtype, weight.from_end(1).size,
                              weight.from_end(0).size, weight.device, weight.is_constant});
}

inline Vector as_vector(const Array& array) {
  if (array.rank() != 1) reject(describe(array), "; it must have one dimension");
  return {array.data, array.dtype, array.dimensions[0].size, array.dimensions[0].stride,
          array.device};
}

}  // namespace tilewright::python
