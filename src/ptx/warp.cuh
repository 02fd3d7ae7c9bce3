// Threads, warps and their registers.
#pragma once

#include <cstdint>

namespace tilewright::ptx {

inline constexpr int warp_size = 32;
inline constexpr int warpgroup_size = 4 * warp_size;

/// Tells the compiler that all lanes agree on a value, so that it can use a uniform register.
template <class T>
__device__ inline T uniform(T value) {
  return __shfl_sync(~0U, value, 0);
}

/// Hides where a value came from, so that the compiler holds it in a register from here on. It
/// would otherwise work it out again at each use, in a loop or on a critical path.
template <class T>
__device__ inline T pinned(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }

/// `pinned`, for a value that the assembler too would rather work out again. It costs a shuffle.
template <class T>
__device__ inline T opaque(T value) {
  return __shfl_sync(~0U, value, lane_index());
}

__device__ inline int warp_index() { return uniform(static_cast<int>(threadIdx.x / warp_size)); }

/// True in one lane of a converged warp (sm_90). Unlike a test of the lane index, it lets the
/// compiler issue copies without a loop over the lanes that might be active.
__device__ inline bool elect_one() {
  std::uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// `__syncthreads` for warps that reach it in different branches.
__device__ inline void sync_block() { asm volatile("barrier.sync 1;" ::: "memory"); }

// A whole warpgroup changes its threads' number of registers (sm_90a).

template <int count>
__device__ inline void dealloc_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
__device__ inline void alloc_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// The SM's clock. It wraps, so only differences mean anything.
__device__ inline std::uint32_t cycle_count() {
  std::uint32_t cycles = 0;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles));
  return cycles;
}

}  // namespace tilewright::ptx
