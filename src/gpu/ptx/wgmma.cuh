// Warpgroup matrix multiply (sm_90a): four warps, both operands in shared memory, asynchronous.
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace tilewright::ptx {

inline constexpr int wgmma_m = 64;
inline constexpr int wgmma_k = 16;

/// An operand in shared memory: lines of 16-bit elements that run along `major`, swizzled at their
/// own width as TMA leaves them. The tile is one line wide, and aligned to eight lines.
template <Major major_, int line_bytes>
class SharedTile {
 public:
  static_assert(line_bytes == 16 || line_bytes == 32 || line_bytes == 64 || line_bytes == 128);
  static constexpr int is_transposed = major_ == Major::mn ? 1 : 0;

  /// In a cluster, the high bits of an address name the block.
  explicit __device__ SharedTile(std::uint32_t address) : start_((address & 0x3FFFF) / unit) {}

  [[nodiscard]] __device__ SharedTile plus_bytes(std::uint32_t bytes) const {
    SharedTile tile = *this;
    tile.start_ += bytes / unit;
    return tile;
  }

  [[nodiscard]] __device__ SharedTile at_k(int k) const {
    return plus_bytes(k * (major_ == Major::k ? 2 : line_bytes));
  }

  [[nodiscard]] __device__ std::uint64_t descriptor() const {
    constexpr std::uint64_t swizzle = line_bytes == 128  ? 1
                                      : line_bytes == 64 ? 2
                                      : line_bytes == 32 ? 3
                                                         : 0;
    // Which of the two offsets steps to the next eight lines depends on the layout. The other is
    // unused in a tile one line wide, so both get the same value.
    constexpr std::uint32_t eight_lines = 8 * line_bytes / unit;
    return swizzle << 62 | std::uint64_t{eight_lines} << 32 | ((eight_lines << 16) + start_);
  }

 private:
  static constexpr std::uint32_t unit = 16;  ///< Every field of a descriptor counts these bytes.
  std::uint32_t start_;
};

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `pending` committed groups are unfinished.
template <int pending, int size>
__device__ inline void wgmma_wait(float (&sums)[size]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
  // Keeps the compiler from reading the sums any earlier.
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// An instruction's text must be one literal, so its shapes and types can only be spelled by macro.
#define TILEWRIGHT_SUMS_4(i) \
  "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TILEWRIGHT_SUMS_8(i) TILEWRIGHT_SUMS_4(i), TILEWRIGHT_SUMS_4((i) + 4)
#define TILEWRIGHT_SUMS_16(i) TILEWRIGHT_SUMS_8(i), TILEWRIGHT_SUMS_8((i) + 8)
#define TILEWRIGHT_SUMS_32(i) TILEWRIGHT_SUMS_16(i), TILEWRIGHT_SUMS_16((i) + 16)
#define TILEWRIGHT_WGMMA_TYPED(shape, types, operands, ...)                         \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." types " " operands ";" \
               : __VA_ARGS__                                                        \
               : "l"(a.descriptor()), "l"(b.descriptor()), "n"(A::is_transposed),   \
                 "n"(B::is_transposed))
#define TILEWRIGHT_WGMMA(shape, operands, ...)                         \
  if constexpr (dtype == f16) {                                        \
    TILEWRIGHT_WGMMA_TYPED(shape, "f16.f16", operands, __VA_ARGS__);   \
  } else {                                                             \
    TILEWRIGHT_WGMMA_TYPED(shape, "bf16.bf16", operands, __VA_ARGS__); \
  }

/// sums[64, n] += a[64, 16] b[16, n]. Warp w holds rows 16w to 16w + 15, as n / 8 fragments.
template <DType dtype, int size, class A, class B>
__device__ inline void wgmma(float (&sums)[size], A a, B b) {
  constexpr int n = 2 * size;
  static_assert(dtype == f16 || dtype == bf16);
  if constexpr (n == 8) {
    TILEWRIGHT_WGMMA("m64n8k16", "{%0, %1, %2, %3}, %4, %5, 1, 1, 1, %6, %7", TILEWRIGHT_SUMS_4(0))
  } else if constexpr (n == 16) {
    TILEWRIGHT_WGMMA("m64n16k16", "{%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, %10, %11",
                     TILEWRIGHT_SUMS_8(0))
  } else if constexpr (n == 32) {
    TILEWRIGHT_WGMMA("m64n32k16",
                     "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15},"
                     " %16, %17, 1, 1, 1, %18, %19",
                     TILEWRIGHT_SUMS_16(0))
  } else {
    static_assert(n == 64);
    TILEWRIGHT_WGMMA(
        "m64n64k16",
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
        " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"
        " %32, %33, 1, 1, 1, %34, %35",
        TILEWRIGHT_SUMS_32(0))
  }
}

#undef TILEWRIGHT_WGMMA
#undef TILEWRIGHT_WGMMA_TYPED
#undef TILEWRIGHT_SUMS_32
#undef TILEWRIGHT_SUMS_16
#undef TILEWRIGHT_SUMS_8
#undef TILEWRIGHT_SUMS_4

}  // namespace tilewright::ptx
