// Bits in registers, and a load of them that never branches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/chunk.hpp"
#include "core/integer.hpp"
#if __CUDA_ARCH__ >= 700
#include "ptx/memory.cuh"
#endif

namespace tilewright::embedding {

template <int count>
struct alignas(4 * count) Words {
  std::uint32_t words[count];
};

/// One aligned load, or zeros. Left to itself nvcc would branch, and then wait for each load.
template <int bytes, bool evicts_first = false>
[[nodiscard]] __device__ auto load_if(bool wanted, const std::byte* from) {
  Words<ceil_div(bytes, 4)> loaded{};
#if __CUDA_ARCH__ >= 700
  if constexpr (bytes <= 4) {
    loaded.words[0] = ptx::load_global_if<bytes>(wanted, from);
  } else {
    ptx::load_global_if<evicts_first>(wanted, from, loaded.words);
  }
#else
  if (wanted) memcpy(&loaded, __builtin_assume_aligned(from, bytes), bytes);
#endif
  return loaded;
}

/// `(word & mask) | bits`. With two constants nvcc would take two instructions.
[[nodiscard]] __device__ inline std::uint32_t masked_or(std::uint32_t word, std::uint32_t mask,
                                                        std::uint32_t bits) {
#if __CUDA_ARCH__ >= 700
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
#else
  return (word & mask) | bits;
#endif
}

/// `first + row * stride` in one instruction. In a loop nvcc would widen the stride, and take two.
[[nodiscard]] __device__ inline const std::byte* row_address(const std::byte* first,
                                                             std::uint32_t row,
                                                             std::uint32_t stride) {
#if __CUDA_ARCH__ >= 700
  asm("{ .reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.u32 low, %1, %2, low; "
      "madc.hi.u32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "+l"(first)
      : "r"(row), "r"(stride));
  return first;
#else
  return first + std::uint64_t{row} * stride;
#endif
}

}  // namespace tilewright::embedding
