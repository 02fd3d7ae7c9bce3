// The tensor memory accelerator (sm_90). One thread issues a copy of a whole box.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "gpu/ptx/barrier.cuh"

namespace tilewright::ptx {

/// How long L2 should keep what a copy reads. These are the values that `createpolicy` gives.
enum class Eviction : std::uint64_t {
  normal = 0x1000000000000000,
  first = 0x12F0000000000000,
};

/// A box's corner, innermost axis first.
struct Corner {
  int x, y, z;
};

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Elements outside the tensor arrive as zeros, and count as bytes on `landed` like the rest.
__device__ inline void copy_box(const CUtensorMap& map, Corner corner, std::uint32_t destination,
                                Barrier landed, Eviction eviction) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(destination),
      "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(landed.address()),
      "l"(static_cast<std::uint64_t>(eviction))
      : "memory");
}

/// `prefetch_line` for a whole box.
__device__ inline void prefetch_box(const CUtensorMap& map, Corner corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
               "r"(corner.x), "r"(corner.y), "r"(corner.z)
               : "memory");
}

}  // namespace tilewright::ptx
