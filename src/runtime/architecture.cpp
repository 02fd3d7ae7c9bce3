#include "runtime/architecture.hpp"

#include <vector>

#include "core/environment.hpp"
#include "core/message.hpp"

namespace tilewright::runtime {
namespace {

bool forces_ptx() {
  return environment::flag("CUDA_FORCE_PTX_JIT", false) ||
         environment::flag("CUDA_FORCE_JIT", false);
}

}  // namespace

int usable_architecture(int gpu) {
#ifdef __HIP_PLATFORM_AMD__
  return gpu;
#else
  const std::vector<int> machine_code{TILEWRIGHT_MACHINE_CODE};
  const std::vector<int> ptx{TILEWRIGHT_PTX};
  return usable_architecture(gpu, forces_ptx() ? std::span<const int>() : machine_code, ptx);
#endif
}

void throw_unbuilt(const GpuProperties& gpu) {
  throw Error(Error::Kind::device,
              concat("this build has no ", forces_ptx() ? "PTX" : "kernel", " for ", gpu.name,
                     " (sm_", gpu.architecture,
                     "): build it on this machine, or with CUDAARCHS=", gpu.architecture));
}

}  // namespace tilewright::runtime
