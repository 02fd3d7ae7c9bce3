#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "core/message.hpp"

namespace tilewright::runtime {

[[noreturn]] void fail(cudaError_t status, std::string_view action);

/// Throws if `status` is a failure. `action` completes "could not ...".
inline void check(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) fail(status, action);
}

/// Whether there is a driver, and its version is the cause of this failure.
[[nodiscard]] bool is_version_mismatch(cudaError_t status);

}  // namespace tilewright::runtime
