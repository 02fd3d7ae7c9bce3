// Warpgroup matrix multiply (sm_90a): four warps, asynchronous, reading shared memory themselves.
#pragma once

#include <concepts>
#include <cstdint>

#include "core/dtype.hpp"
#include "core/format.hpp"
#include "ptx/accumulators.cuh"
#include "ptx/mma.cuh"
#include "ptx/wgmma_registers.hpp"

namespace tilewright::ptx {

inline constexpr int wgmma_m = 64;

/// An instruction takes 32 bytes of K, whatever the type.
inline constexpr int wgmma_k = 16;

/// An operand in shared memory: lines that run along `major`, swizzled at their own width as TMA
/// leaves them, and aligned to eight lines. Along K the tile is one line wide. Across K, which only
/// 16-bit types allow, it may go on in further panels, `panel_bytes` apart.
template <Major major_, int line_bytes, int panel_bytes = 8 * line_bytes>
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

  /// `k` counts 16 bits, whatever the type.
  [[nodiscard]] __device__ SharedTile at_k(int k) const {
    return plus_bytes(k * (major_ == Major::k ? 2 : line_bytes));
  }

  [[nodiscard]] __device__ std::uint64_t descriptor() const {
    constexpr std::uint64_t swizzle = line_bytes == 128  ? 1
                                      : line_bytes == 64 ? 2
                                      : line_bytes == 32 ? 3
                                                         : 0;
    // Without a swizzle the two offsets trade roles, so there they must be equal.
    constexpr std::uint64_t eight_lines = 8 * line_bytes / unit;
    constexpr std::uint32_t leading = swizzle == 0 ? eight_lines : panel_bytes / unit;
    return swizzle << 62 | eight_lines << 32 | ((leading << 16) + start_);
  }

 private:
  static constexpr std::uint32_t unit = 16;  ///< Every field of a descriptor counts these bytes.
  std::uint32_t start_;
};

/// The kept values of a 2:4 operand in shared memory, and this lane's metadata. They lie in blocks
/// of eight rows by 16 bytes, with no swizzle: these strides apart along K, and down the rows.
template <int k_stride, int row_stride>
struct SparseTile {
  [[nodiscard]] __device__ std::uint64_t descriptor() const {
    return std::uint64_t{row_stride / 16} << 32 |
           ((k_stride / 16 << 16) + (address & 0x3FFFF) / 16);
  }

  std::uint32_t address;
  std::uint32_t metadata;
  int selector;  ///< As a `SparseFragment` has it.
};

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most `pending` committed groups are unfinished.
template <int pending>
__device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

// One overload for each number of registers and each kind of left operand. An asm statement's text
// must be one literal, so only macros can spell them. The operands after the accumulators are
// numbered by the arguments: `adds`, the width, B's descriptor and order, then those of A.
// clang-format off
#define TILEWRIGHT_NAME(i) ", %" #i
#define TILEWRIGHT_BIND(i) , "+r"(words[i])
#define TILEWRIGHT_ISSUE(count, width, opcode, types, operands, ...)                          \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %" #count ", 0;"                               \
               "  wgmma.mma_async" opcode ".sync.aligned.m64n%" #width types " {%0"           \
               TILEWRIGHT_REGISTERS_##count(TILEWRIGHT_NAME) "}, " operands "; }"             \
               : "+r"(words[0]) TILEWRIGHT_REGISTERS_##count(TILEWRIGHT_BIND)                 \
               : "r"(adds ? 1 : 0), "n"(n), "l"(b.descriptor()), "n"(B::is_transposed),       \
                 __VA_ARGS__)
#define TILEWRIGHT_BY_TYPE(count, width, opcode, k, k_fp8, operands, orders, ...)             \
  if constexpr (accumulate == f16) {                                                          \
    TILEWRIGHT_ISSUE(count, width, opcode, k ".f16.f16.f16", operands orders, __VA_ARGS__);   \
  } else if constexpr (dtype == f16) {                                                        \
    TILEWRIGHT_ISSUE(count, width, opcode, k ".f32.f16.f16", operands orders, __VA_ARGS__);   \
  } else if constexpr (dtype == bf16) {                                                       \
    TILEWRIGHT_ISSUE(count, width, opcode, k ".f32.bf16.bf16", operands orders, __VA_ARGS__); \
  } else {                                                                                    \
    TILEWRIGHT_ISSUE(count, width, opcode, k_fp8 ".f32.e4m3.e4m3", operands, __VA_ARGS__);    \
  }
#define TILEWRIGHT_FOUR(r) "r"((r)[0]), "r"((r)[1]), "r"((r)[2]), "r"((r)[3])
#define TILEWRIGHT_OVERLOAD(count, Left, ...)                                                 \
  template <DType dtype, DType accumulate, int n, int selector, Left A, class B>              \
  __device__ inline void issue(std::uint32_t (&words)[count], const A& a, B b, bool adds) {   \
    __VA_ARGS__                                                                               \
  }
#define TILEWRIGHT_OVERLOADS(count, width, desc, order, a0, a1, a2, a3, a4, a5)               \
  __device__ inline void finish(std::uint32_t (&words)[count]) {                              \
    asm volatile("wgmma.wait_group.sync.aligned 0;"                                           \
                 : "+r"(words[0]) TILEWRIGHT_REGISTERS_##count(TILEWRIGHT_BIND) :: "memory"); \
  }                                                                                           \
  TILEWRIGHT_OVERLOAD(count, DenseInShared,                                                   \
    if constexpr (dtype == f32) {                                                             \
      TILEWRIGHT_ISSUE(count, width, "", "k8.f32.tf32.tf32",                                  \
                       "%" #a0 ", %" #desc ", p, 1, 1", "l"(a.descriptor()));                 \
    } else TILEWRIGHT_BY_TYPE(count, width, "", "k16", "k32", "%" #a0 ", %" #desc ", p, 1, 1", \
                              ", %" #a1 ", %" #order, "l"(a.descriptor()),                    \
                              "n"(A::is_transposed)))                                         \
  TILEWRIGHT_OVERLOAD(count, std::same_as<Fragment<Side::left>>,                              \
    if constexpr (dtype == f32) {                                                             \
      TILEWRIGHT_ISSUE(count, width, "", "k8.f32.tf32.tf32",                                  \
                       "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #desc ", p, 1, 1",       \
                       TILEWRIGHT_FOUR(a.r));                                                 \
    } else TILEWRIGHT_BY_TYPE(count, width, "", "k16", "k32",                                 \
                       "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #desc ", p, 1, 1",       \
                       ", %" #order, TILEWRIGHT_FOUR(a.r)))                                   \
  TILEWRIGHT_OVERLOAD(count, SparseInShared,                                                  \
    TILEWRIGHT_BY_TYPE(count, width, ".sp", "k32", "k64",                                     \
                       "%" #a0 ", %" #desc ", %" #a1 ", %" #a2 ", p, 1, 1", ", 0, %" #order,  \
                       "l"(a.descriptor()), "r"(a.metadata), "n"(selector)))                  \
  TILEWRIGHT_OVERLOAD(count, std::same_as<SparseFragment>,                                    \
    TILEWRIGHT_BY_TYPE(count, width, ".sp", "k32", "k64",                                     \
                       "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #desc ", %" #a4 ", %"    \
                       #a5 ", p, 1, 1", ", %" #order, TILEWRIGHT_FOUR(a.values.r),            \
                       "r"(a.metadata), "n"(selector)))
// clang-format on

namespace detail {

template <class A>
concept DenseInShared = requires { A::is_transposed; };
template <class A>
concept SparseInShared = requires(A a) { a.address + a.metadata; };

TILEWRIGHT_EACH_REGISTER_COUNT(TILEWRIGHT_OVERLOADS)

}  // namespace detail

#undef TILEWRIGHT_OVERLOADS
#undef TILEWRIGHT_OVERLOAD
#undef TILEWRIGHT_FOUR
#undef TILEWRIGHT_BY_TYPE
#undef TILEWRIGHT_ISSUE
#undef TILEWRIGHT_BIND
#undef TILEWRIGHT_NAME

/// acc[64, n] = a b, plus the old accumulators if `adds`. Warp w holds rows 16w to 16w + 15. Inputs
/// of type f32 count as tf32.
///
/// `a` is in shared memory or in registers, which stay in use until the instruction has finished.
/// If it is sparse, the instruction is twice as deep.
template <DType dtype, DType accumulate, int n, class A, class B>
__device__ inline void wgmma(Accumulators<accumulate, n>& acc, const A& a, B b, bool adds) {
  static_assert(n == 8 || (n % 16 == 0 && n <= 256));
  static_assert(accumulate == f32 || dtype == f16);
  static_assert(size_of(dtype) == 2 || !B::is_transposed);
  if constexpr (size_of(dtype) == 2 && requires { a.selector; }) {
    if (a.selector != 0) return detail::issue<dtype, accumulate, n, 1>(acc.words, a, b, adds);
  }
  detail::issue<dtype, accumulate, n, 0>(acc.words, a, b, adds);
}

/// Waits for every committed group, and keeps the compiler from reading `acc` any earlier.
template <DType accumulate, int n>
__device__ inline void wgmma_finish(Accumulators<accumulate, n>& acc) {
  detail::finish(acc.words);
}

}  // namespace tilewright::ptx
