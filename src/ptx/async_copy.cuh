// Per-thread asynchronous copies from global to shared memory (sm_80).
#pragma once

#include <cstdint>

namespace tilewright::ptx {

/// Copies 16 bytes, bypassing L1. A source that is not valid is not read, and gives zeros.
/// Unless `is_wanted` it does nothing, with no branch.
__device__ inline void cp_async(std::uint32_t destination, const void* source, bool is_valid,
                                bool is_wanted = true) {
  asm volatile(
      "{ .reg .pred skip, go; setp.eq.u32 skip, %2, 0; setp.ne.u32 go, %3, 0;"
      "  @go cp.async.cg.shared.global.L2::128B [%0], [%1], 16, skip; }" ::"r"(destination),
      "l"(source), "r"(is_valid ? 1 : 0), "r"(is_wanted ? 1 : 0)
      : "memory");
}

/// Copies the first `bytes` of 16, and makes the rest zero. All 16 must lie in the allocation.
__device__ inline void cp_async_partial(std::uint32_t destination, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(destination),
               "l"(source), "r"(bytes)
               : "memory");
}

/// Copies 4 bytes, which can only go through L1. A source that is not valid gives zeros.
__device__ inline void cp_async_word(std::uint32_t destination, const void* source, bool is_valid) {
  asm volatile(
      "{ .reg .pred skip; setp.eq.u32 skip, %2, 0;"
      "  cp.async.ca.shared.global.L2::128B [%0], [%1], 4, skip; }" ::"r"(destination),
      "l"(source), "r"(is_valid ? 1 : 0)
      : "memory");
}

__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `pending` of this thread's committed groups are unfinished.
template <int pending>
__device__ inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

}  // namespace tilewright::ptx
