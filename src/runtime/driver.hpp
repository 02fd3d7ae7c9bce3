// Functions of the CUDA driver. They are found through the runtime, so that the library loads
// where there is no driver to link to.
#pragma once

#include <cudaTypedefs.h>

#include "runtime/check.hpp"

namespace tilewright::runtime {

/// The function as that version of CUDA declared it.
template <class Pointer>
[[nodiscard]] Pointer driver_function(const char* name, int version = 12000) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault),
        "look up a function of the driver");
  if (function == nullptr) throw Error(Error::Kind::device, concat("the driver lacks ", name));
  return reinterpret_cast<Pointer>(function);
}

/// 0 if there is no driver.
[[nodiscard]] inline int driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

}  // namespace tilewright::runtime
