// Tensor maps: how TMA is told an operand's layout.
#pragma once

#include <array>
#include <cstdint>

#include "tilewright/view.hpp"

struct CUtensorMap_st;  // CUtensorMap. The HIP build has no cuda.h.

namespace tilewright::runtime {

/// A tensor, innermost axis first, and the box that one copy moves. A box's lines are 16, 32,
/// 64 or 128 bytes wide, and are swizzled at that width.
struct BoxedTensor {
  const void* data;
  DType dtype;
  std::array<std::int64_t, 3> sizes;
  std::array<std::int64_t, 2> strides;  ///< In elements, of all but the innermost axis.
  std::array<int, 3> box;
  bool is_swizzled = true;
};

[[nodiscard]] CUtensorMap_st make_tensor_map(const BoxedTensor& tensor);

}  // namespace tilewright::runtime
