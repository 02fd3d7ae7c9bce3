// The instructions of V08 (sm_80).
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#ifdef __CUDACC__  // On a CPU, the tests bring models of these.
namespace ladder::ptx {

/// What the launch asked for. Swizzles repeat every 1,024 bytes.
template <class T>
__device__ T& dynamic_shared() {
  extern __shared__ __align__(1024) unsigned char memory[];
  return reinterpret_cast<T&>(memory);
}

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes from global to shared memory, past the registers and L1.
__device__ inline void cp_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from)
               : "memory");
}

/// Closes a group of this thread's copies, which may be empty.
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's latest `groups`.
template <int groups>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(groups) : "memory");
}

/// Loads four matrices of 8 x 8. Lane l points to row l % 8 of matrix l / 8, and gets from each
/// matrix columns 2 (l % 4) and the next of row l / 4.
__device__ inline void ldmatrix(std::uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

/// The same, but a lane gets rows 2 (l % 4) and the next of column l / 4.
__device__ inline void ldmatrix_transposed(std::uint32_t (&pairs)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
               : "r"(shared_address(row))
               : "memory");
}

/// acc[16, 8] += a[16, 16] b[16, 8]. The 8 x 8 matrices of `a` go down and then across, and those
/// of `b` are transposed.
__device__ inline void mma(float (&acc)[4], const std::uint32_t (&a)[4], const std::uint32_t* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace ladder::ptx
#endif
