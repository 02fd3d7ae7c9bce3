// Functions of the CUDA driver. They are found through the runtime, so that the library loads
// where there is no driver to link to.
#pragma once

#include <cudaTypedefs.h>

#include "gpu/check.hpp"

namespace tilewright::runtime {

/// The function as CUDA 12.0 declared it.
template <class Pointer>
[[nodiscard]] Pointer driver_function(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault),
        "look up a function of the driver");
  if (function == nullptr) throw Error(Error::Kind::device, concat("the driver lacks ", name));
  return reinterpret_cast<Pointer>(function);
}

}  // namespace tilewright::runtime
