// A barrier for some of a block's warps.
#pragma once

namespace tilewright::ptx {

/// Waits for so many threads, in whole warps. `__syncthreads` and `sync_block` have the barriers
/// before this one.
__device__ inline void sync_threads(int count) {
  asm volatile("bar.sync 2, %0;" ::"r"(count) : "memory");
}

}  // namespace tilewright::ptx
