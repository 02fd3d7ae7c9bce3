// Turns run-time values into constants.
#pragma once

#include <type_traits>

// For long or cold device code, of which a kernel should hold one copy. On AMD's GPUs a call would
// put the kernel's parameters in scratch memory.
#if defined(__CUDA_ARCH__) && !defined(__HIP__)
#define TILEWRIGHT_OUT_OF_LINE __noinline__
#else
#define TILEWRIGHT_OUT_OF_LINE
#endif

// For a lambda around a mainloop: as a call, it would put the accumulators in local memory.
#define TILEWRIGHT_INLINE __attribute__((always_inline))

namespace tilewright {

/// Returns `use(constant)` for the one of `first, rest...` that equals `value`, or for the last.
template <auto first, auto... rest>
constexpr auto with_constant(decltype(first) value, auto use) {
  if constexpr (sizeof...(rest) > 0) {
    if (value != first) return with_constant<rest...>(value, use);
  }
  return use(std::integral_constant<decltype(first), first>{});
}

/// Calls `use(constant)` for the number in [first, first + count) that equals `index`.
template <int count, int first = 0>
constexpr void with_index(int index, auto use) {
  if constexpr (count == 1) {
    use(std::integral_constant<int, first>{});
  } else if (index < first + count / 2) {
    with_index<count / 2, first>(index, use);
  } else {
    with_index<count - count / 2, first + count / 2>(index, use);
  }
}

/// Calls `use(i)` for each i below `count`, unrolled: only constants can index registers.
template <int count>
constexpr void for_each_index(const auto& use) {
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < count; ++i) use(i);
}

}  // namespace tilewright
