// Programmatic dependent launch (PDL). Before sm_90 these do nothing.
#pragma once

namespace tilewright::ptx {

/// Returns once the previous kernel in the stream has ended and its writes are visible. Loads
/// through `__restrict__` or `__ldg` may be hoisted above this, so kernels use neither.
__device__ inline void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The next kernel may start once a thread of every block has called this, or the block has ended.
__device__ inline void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace tilewright::ptx
