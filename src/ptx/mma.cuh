// Warp matrix multiply on registers, and the load that feeds it (sm_80).
#pragma once

#include <cstdint>

#include "ptx/accumulators.cuh"
#include "tilewright/view.hpp"

namespace tilewright::ptx {

inline constexpr int mma_k = 16;

enum class Side : std::uint8_t { left, right, right_of_sparse };

/// Opposite a left operand of this sparsity.
constexpr Side right_of(int sparsity) { return sparsity > 1 ? Side::right_of_sparse : Side::right; }

/// A 16x16 block of 16-bit values, spread over a warp as four 8x8 quarters. In each, lane l holds
/// k = 2 (l % 4) and the next, of line l / 4. Their order keeps the registers of one instruction's
/// operand together.
///
/// Opposite a sparse operand the block is 8x32. The instruction wants k = 8 i + 2 (l % 4) and the
/// next in its register i, so the quarters simply follow each other along K.
template <Side side>
struct Fragment {
  static constexpr int length = side == Side::right_of_sparse ? 8 : 16;

  static constexpr int first_of(int quarter) {
    if (side == Side::right_of_sparse) return 0;
    return 8 * (side == Side::left ? quarter % 2 : quarter / 2);
  }
  static constexpr int k_of(int quarter) {
    if (side == Side::right_of_sparse) return 8 * quarter;
    return 8 * (side == Side::left ? quarter / 2 : quarter % 2);
  }

  std::uint32_t r[4];
};

/// The kept half of a 2:4 block that is twice as deep, and the places of its values.
struct SparseFragment {
  Fragment<Side::left> values;
  std::uint32_t metadata;
  /// Of each four lanes, the first two supply the metadata if this is 0, and the last two if it is
  /// 1. It is part of the instruction, so it must fold to a constant.
  int selector;
};

/// Lane l gives the address of line l % 8 of quarter l / 8.
template <Side side, bool transposes>
__device__ inline Fragment<side> ldmatrix(std::uint32_t line) {
  Fragment<side> q;
  if constexpr (transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.r[0]), "=r"(q.r[1]), "=r"(q.r[2]), "=r"(q.r[3])
                 : "r"(line)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(q.r[0]), "=r"(q.r[1]), "=r"(q.r[2]), "=r"(q.r[3])
                 : "r"(line)
                 : "memory");
  }
  return q;
}

/// Adds a[16, 16] b[16, 16]^T to the 16 columns of `acc` from `first_col` on.
template <DType dtype, DType accumulate, int n>
__device__ inline void mma(Accumulators<accumulate, n>& acc, int first_col,
                           const Fragment<Side::left>& a, const Fragment<Side::right>& b) {
  static_assert(dtype == f16 || (dtype == bf16 && accumulate == f32));
#define TILEWRIGHT_FACTORS \
  "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]), "r"(b.r[2 * half]), "r"(b.r[2 * half + 1])
#define TILEWRIGHT_MMA_INTO_F32(types)                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])       \
      : TILEWRIGHT_FACTORS)
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    std::uint32_t* words = acc.words + (first_col / 8 + half) * (acc.size / acc.fragments);
    if constexpr (accumulate == f16) {
      asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"
          " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
          : "+r"(words[0]), "+r"(words[1])
          : TILEWRIGHT_FACTORS);
    } else if constexpr (dtype == f16) {
      TILEWRIGHT_MMA_INTO_F32("f16.f16");
    } else {
      TILEWRIGHT_MMA_INTO_F32("bf16.bf16");
    }
  }
#undef TILEWRIGHT_MMA_INTO_F32
#undef TILEWRIGHT_FACTORS
}

/// Adds a[16, 32] b[8, 32]^T to the 8 columns of `acc` from `first_col` on.
template <DType dtype, int selector = -1, DType accumulate, int n>
__device__ inline void mma(Accumulators<accumulate, n>& acc, int first_col, const SparseFragment& a,
                           const Fragment<Side::right_of_sparse>& b) {
  static_assert(dtype == f16 || (dtype == bf16 && accumulate == f32));
  // The promise that each group's places ascend keeps later GPUs at full speed.
#define TILEWRIGHT_SPARSE_MMA "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col."
#define TILEWRIGHT_FACTORS                                                                     \
  "r"(a.values.r[0]), "r"(a.values.r[1]), "r"(a.values.r[2]), "r"(a.values.r[3]), "r"(b.r[0]), \
      "r"(b.r[1]), "r"(b.r[2]), "r"(b.r[3]), "r"(a.metadata), "n"(selector)
#define TILEWRIGHT_MMA_INTO_F32(types)                                                           \
  asm(TILEWRIGHT_SPARSE_MMA                                                                      \
      "f32." types                                                                               \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9, %10, %11}, {%0, %1, %2, %3}, %12, %13;" \
      : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])                           \
      : TILEWRIGHT_FACTORS)
  std::uint32_t* words = acc.words + first_col / 8 * (acc.size / acc.fragments);
  if constexpr (selector < 0) {
    a.selector == 0 ? mma<dtype, 0>(acc, first_col, a, b) : mma<dtype, 1>(acc, first_col, a, b);
  } else if constexpr (accumulate == f16) {
    asm(TILEWRIGHT_SPARSE_MMA
        "f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7, %8, %9}, {%0, %1}, %10, %11;"
        : "+r"(words[0]), "+r"(words[1])
        : TILEWRIGHT_FACTORS);
  } else if constexpr (dtype == f16) {
    TILEWRIGHT_MMA_INTO_F32("f16.f16");
  } else {
    TILEWRIGHT_MMA_INTO_F32("bf16.bf16");
  }
#undef TILEWRIGHT_MMA_INTO_F32
#undef TILEWRIGHT_FACTORS
#undef TILEWRIGHT_SPARSE_MMA
}

}  // namespace tilewright::ptx
