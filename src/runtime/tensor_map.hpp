// Tensor maps: how TMA is told an operand's layout.
#pragma once

#include <array>
#include <cstdint>

#include "tilewright/view.hpp"

// CUtensorMap, without cuda.h, which the HIP build lacks.
struct CUtensorMap_st;  // NOLINT(readability-identifier-naming)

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
  bool rounds_to_tf32 = false;     ///< As it is loaded: the tensor cores would truncate it.
  bool has_wide_elements = false;  ///< Of 8 bytes, whatever the type, as a line has at most 256.
};

[[nodiscard]] CUtensorMap_st make_tensor_map(const BoxedTensor& tensor);

}  // namespace tilewright::runtime
