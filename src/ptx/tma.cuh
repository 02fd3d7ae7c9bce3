// The tensor memory accelerator (sm_90). One thread issues a copy of a whole box.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ptx/barrier.cuh"
#include "ptx/coord.hpp"

namespace tilewright::ptx {

/// How long L2 should keep what a copy reads. These are the values that `createpolicy` gives.
enum class Eviction : std::uint64_t {
  normal = 0x1000000000000000,
  first = 0x12F0000000000000,
};

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Elements outside the tensor arrive as zeros, and count as bytes on `landed` like the rest.
__device__ inline void tma_load(const CUtensorMap& map, Coord corner, std::uint32_t destination,
                                Barrier landed, Eviction eviction) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(destination),
      "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(landed.address()),
      "l"(static_cast<std::uint64_t>(eviction))
      : "memory");
}

/// `tma_load` to the same place, and the same barrier, in each block of the cluster whose bit is
/// set in `blocks`.
__device__ inline void tma_load_multicast(const CUtensorMap& map, Coord corner,
                                          std::uint32_t destination, Barrier landed,
                                          Eviction eviction, std::uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(
          destination),
      "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(landed.address()), "h"(blocks),
      "l"(static_cast<std::uint64_t>(eviction))
      : "memory");
}

/// Makes this thread's writes to shared memory visible to TMA.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Elements outside the tensor are dropped.
__device__ inline void tma_store(const CUtensorMap& map, Coord corner, std::uint32_t source) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];" ::"l"(&map),
      "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(source)
      : "memory");
}

__device__ inline void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until at most `pending` of this thread's committed stores still need their source.
template <int pending>
__device__ inline void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// `prefetch_line` for a whole box.
__device__ inline void tma_prefetch(const CUtensorMap& map, Coord corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(corner.x), "r"(corner.y), "r"(corner.z)
               : "memory");
}

}  // namespace tilewright::ptx
