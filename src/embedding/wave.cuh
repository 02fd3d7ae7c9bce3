// The lanes that run in step. Kernels take a wave as a parameter, and reach other lanes only
// through it, always with every lane present.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/chunk.hpp"
#include "embedding/plan.hpp"
#if defined(__CUDACC__) && !defined(__HIP__)
#include "ptx/memory.cuh"
#endif

namespace tilewright::embedding {

inline constexpr int line_bytes = 128;  ///< That a prefetch brings.

#if defined(__CUDACC__) || defined(__HIP__)

// NOLINTBEGIN(readability-convert-member-functions-to-static): a simulated wave has state.

/// The hardware's own: a warp, or an AMD wavefront.
struct NativeWave {
#ifdef __HIP__
  static constexpr int width = TILEWRIGHT_WAVE_WIDTH;
#else
  static constexpr int width = 32;
#endif

  [[nodiscard]] __device__ int lane() const { return static_cast<int>(threadIdx.x % width); }

  /// The shuffle tells the compiler that every lane has the same, and so takes the same branches.
  [[nodiscard]] __device__ std::int64_t index() const {
    constexpr int waves = block_threads / width;
    return std::int64_t{blockIdx.x} * waves + (waves > 1 ? shuffle(threadIdx.x / width, 0) : 0);
  }

  /// `value` as lane `source % width` has it.
  template <class T>
  [[nodiscard]] __device__ T shuffle(T value, int source) const {
#ifdef __HIP__
    return __shfl(value, source % width);
#else
    return __shfl_sync(~0U, value, source);
#endif
  }

  [[nodiscard]] __device__ bool any(bool holds) const {
#ifdef __HIP__
    return __any(holds) != 0;
#else
    return __any_sync(~0U, holds) != 0;
#endif
  }

  __device__ static void prefetch([[maybe_unused]] const void* line) {
#ifndef __HIP__
    ptx::prefetch_line(line);
#endif
  }
};

// NOLINTEND(readability-convert-member-functions-to-static)

#endif

template <class Wave>
inline constexpr int log_width = std::countr_zero(unsigned{Wave::width});

/// A shuffle of a whole structure.
template <class T>
[[nodiscard]] __device__ T shuffle_all(const auto& wave, T value, int source) {
  std::uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
  for_each_index<sizeof(T) / 4>([&](int i) { words[i] = wave.shuffle(words[i], source); });
  memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

/// For waves whose lanes each hold a row, and whose groups take those in turn. A few turns before a
/// lane's own, it asks L2 for its row. Any earlier, all the waves' rows would not fit there.
[[nodiscard]] constexpr bool is_time_to_prefetch(int turn, int own_turn) {
  constexpr int lead = 3;
  return turn == (own_turn > lead ? own_turn - lead : 0);
}

__device__ void prefetch_row(const auto& wave, const void* row, int bytes) {
  constexpr int max_bytes = 8 * line_bytes;
  for_each_index<max_bytes / line_bytes>([&](int line) {
    if (line * line_bytes < bytes)
      wave.prefetch(static_cast<const std::byte*>(row) + line * line_bytes);
  });
}

/// Gives each run of `lanes`, a power of two, the combination of its values.
template <class T>
[[nodiscard]] __device__ T reduce(const auto& wave, T value, int lanes, auto combine) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = combine(value, wave.shuffle(value, wave.lane() ^ distance));
  }
  return value;
}

template <class T>
[[nodiscard]] __device__ T sum_across(const auto& wave, T value, int lanes) {
  return reduce(wave, value, lanes, [](T a, T b) { return a + b; });
}

template <class Wave>
[[nodiscard]] __device__ std::int64_t thread_of(const Wave& wave) {
  return wave.index() * Wave::width + wave.lane();
}

}  // namespace tilewright::embedding
