// Per-thread asynchronous copies from global to shared memory (sm_80).
#pragma once

#include <cstdint>

namespace tilewright::ptx {

/// Fills 16 bytes: `valid_bytes` from the source, and then zeros. Bypasses L1.
__device__ inline void copy_async(std::uint32_t destination, const void* source, int valid_bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(destination),
               "l"(source), "r"(valid_bytes)
               : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's committed groups are unfinished.
template <int pending>
__device__ inline void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace tilewright::ptx
