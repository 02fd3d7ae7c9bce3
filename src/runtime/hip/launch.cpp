#include "runtime/launch.hpp"

#include "runtime/check.hpp"

namespace tilewright::runtime {

bool uses_pdl(const GpuProperties&) { return false; }

void launch_untyped(const void* kernel, const Grid& grid, const void* params,
                    const LaunchContext& context) {
  // The GPU is given the number of threads, not of blocks, and in 32 bits.
  if (grid.blocks * grid.threads > UINT32_MAX) {
    reject("the call is too large for an AMD GPU: it needs ", grid.blocks * grid.threads,
           " threads, and a launch must have fewer than 2^32");
  }
  void* argument = const_cast<void*>(params);
  check(hipLaunchKernel(kernel, dim3(static_cast<unsigned>(grid.blocks)), dim3(grid.threads),
                        &argument, grid.shared_bytes, context.stream),
        "launch a kernel");
}

}  // namespace tilewright::runtime
