// Thread-block clusters and their distributed shared memory (sm_90).
#pragma once

#include <cstdint>

#include "ptx/barrier.cuh"

namespace tilewright::ptx {

__device__ inline int rank_in_cluster() {
  int rank = 0;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// The cluster's barrier, in two halves. It orders no memory, which spares a device-wide fence.

__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

/// Where block `rank` of the cluster keeps what this block keeps at `address`.
__device__ inline std::uint32_t address_in_block(int rank, std::uint32_t address) {
  std::uint32_t remote = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

/// Arrives on block `rank`'s copy of a barrier.
__device__ inline void arrive_in_block(int rank, Barrier barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(
                   address_in_block(rank, barrier.address()))
               : "memory");
}

/// Writes `value` to block `rank`'s copy of `slot`, and counts its bytes on that block's `landed`.
__device__ inline void send_if(bool condition, int rank, std::uint32_t slot, float4 value,
                               Barrier landed) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %6, 0;"
      "  @p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5]; }" ::"r"(address_in_block(rank, slot)),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w),
      "r"(address_in_block(rank, landed.address())), "r"(condition ? 1 : 0)
      : "memory");
}

}  // namespace tilewright::ptx
