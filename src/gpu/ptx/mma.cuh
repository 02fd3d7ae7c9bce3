// Warp matrix multiply on registers, and the load that feeds it (sm_80).
#pragma once

#include <cstdint>

#include "gpu/ptx/memory.cuh"
#include "tilewright/view.hpp"

namespace tilewright::ptx {

inline constexpr int mma_k = 16;

/// A 16x16 block of 16-bit values, spread over a warp as four 8x8 quarters: the top and bottom
/// of the left half, then of the right half.
struct Quarters {
  std::uint32_t r[4];
};

/// Lane l points to line l % 8 of quarter l / 8.
template <bool transposes>
__device__ inline Quarters load_quarters(const void* line) {
  Quarters q;
  if constexpr (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.r[0]), "=r"(q.r[1]), "=r"(q.r[2]), "=r"(q.r[3])
                 : "r"(shared_address(line))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.r[0]), "=r"(q.r[1]), "=r"(q.r[2]), "=r"(q.r[3])
                 : "r"(shared_address(line))
                 : "memory");
  }
  return q;
}

/// sums[16, 8] += a[16, 16] b[8, 16]^T, where `half` picks the top or bottom of `b`.
template <DType dtype>
__device__ inline void mma(float (&sums)[4], const Quarters& a, const Quarters& b, int half) {
  static_assert(dtype == f16 || dtype == bf16);
#define TILEWRIGHT_MMA(types)                                                \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[half]), "r"(b.r[half + 2]))
  if constexpr (dtype == f16) {
    TILEWRIGHT_MMA("f16.f16");
  } else {
    TILEWRIGHT_MMA("bf16.bf16");
  }
#undef TILEWRIGHT_MMA
}

}  // namespace tilewright::ptx
