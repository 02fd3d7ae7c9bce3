// Programmatic dependent launch. Before sm_90 launches do not overlap, and these do nothing.
#pragma once

namespace tilewright::ptx {

/// Returns once the previous kernel in the stream has ended and its writes are visible. Loads
/// through `__restrict__` or `__ldg` may be hoisted above this, so kernels use neither.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The next kernel may start once a thread of every block has called this, or the block has ended.
__device__ inline void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace tilewright::ptx
