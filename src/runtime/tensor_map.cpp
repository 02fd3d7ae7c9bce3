#include "runtime/tensor_map.hpp"

#include <algorithm>

#include "core/dtype.hpp"
#include "runtime/driver.hpp"

namespace tilewright::runtime {
namespace {

CUtensorMapDataType type_for(const BoxedTensor& tensor) {
  if (tensor.has_wide_elements) return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  if (tensor.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (tensor.dtype == f32) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  return tensor.dtype == e4m3 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
}

CUtensorMapSwizzle swizzle_for(int line_bytes) {
  if (line_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  if (line_bytes == 64) return CU_TENSOR_MAP_SWIZZLE_64B;
  return line_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B : CU_TENSOR_MAP_SWIZZLE_NONE;
}

}  // namespace

CUtensorMap make_tensor_map(const BoxedTensor& tensor) {
  static const auto encode =
      driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  const int element_bytes = tensor.has_wide_elements ? 8 : size_of(tensor.dtype);
  std::array<cuuint64_t, 3> sizes{};
  std::array<cuuint64_t, 2> byte_strides{};
  std::array<cuuint32_t, 3> box{};
  constexpr std::array<cuuint32_t, 3> element_steps{1, 1, 1};
  std::ranges::copy(tensor.sizes, sizes.begin());
  std::ranges::copy(tensor.box, box.begin());
  // An axis of length one has a stride of 0, which the encoder may refuse.
  std::ranges::transform(tensor.strides, byte_strides.begin(), [&](std::int64_t stride) {
    return std::max<std::int64_t>(stride * element_bytes, 16);
  });

  CUtensorMap map;
  const CUresult result =
      encode(&map, type_for(tensor), sizes.size(), const_cast<void*>(tensor.data), sizes.data(),
             byte_strides.data(), box.data(), element_steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle_for(tensor.is_swizzled ? tensor.box[0] * element_bytes : 0),
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw Error(Error::Kind::device, concat("could not encode a tensor map: CUDA error ", result));
  }
  return map;
}

}  // namespace tilewright::runtime
