#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/message.hpp"

namespace tilewright::runtime {

/// Throws if `status` is a failure. `action` completes "could not ...".
inline void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Reported here, so that it does not haunt a later call.
  throw Error(
      status == cudaErrorMemoryAllocation ? Error::Kind::out_of_memory : Error::Kind::device,
      concat("could not ", action, ": ", cudaGetErrorString(status)));
}

}  // namespace tilewright::runtime
