// Moving memory as bits, 16 bytes at a time where that is possible, on the host and on the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/dispatch.hpp"
#include "core/dtype.hpp"
#include "core/element.hpp"

namespace tilewright {

inline constexpr int chunk_bytes = 16;

struct alignas(chunk_bytes) Chunk {
  std::uint32_t words[4];
};

// One aligned access. The host's compiler must not assume that the memory has this type.

template <class T>
__host__ __device__ T read(const std::byte* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(from);
#else
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
#endif
}

template <class T>
__host__ __device__ void write(std::byte* to, const T& value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(to) = value;
#else
  std::memcpy(to, &value, sizeof(T));
#endif
}

/// Rounds values to f16, bf16 or f32, and writes the aligned chunks that hold the first `wanted`.
template <int count>
__host__ __device__ void store_chunks(std::byte* to, DType dtype, const float (&values)[count],
                                      std::int64_t wanted) {
  const auto joined = [](std::uint32_t low, std::uint32_t high) { return low | high << 16; };
  with_constant<f16, bf16, f32>(dtype, [&]<class Type>(Type) {
    constexpr int in_a_chunk = chunk_bytes / size_of(Type::value);
    for_each_index<count / in_a_chunk>([&](int chunk) {
      const float* from = values + chunk * in_a_chunk;
      Chunk packed{};
      for_each_index<4>([&](int i) {
        if constexpr (Type::value == f32) {
          packed.words[i] = std::bit_cast<std::uint32_t>(from[i]);
        } else if constexpr (Type::value == f16) {
          packed.words[i] = joined(__half_as_ushort(__float2half_rn(from[2 * i])),
                                   __half_as_ushort(__float2half_rn(from[2 * i + 1])));
        } else {
          packed.words[i] = joined(__bfloat16_as_ushort(__float2bfloat16_rn(from[2 * i])),
                                   __bfloat16_as_ushort(__float2bfloat16_rn(from[2 * i + 1])));
        }
      });
      if (chunk * in_a_chunk < wanted) write(to + chunk * chunk_bytes, packed);
    });
  });
}

/// The chunk that starts with `bytes` worth of elements, which lie `step` bytes apart.
template <class Bits>
__host__ __device__ Chunk gather(const std::byte* element, std::int64_t step, int bytes) {
  Chunk chunk{};
  for_each_index<chunk_bytes / sizeof(Bits)>([&](int i) {
    const int byte = i * static_cast<int>(sizeof(Bits));
    const std::uint32_t bits = byte < bytes ? read<Bits>(element) : 0;
    chunk.words[byte / 4] |= bits << byte % 4 * 8;
    element += step;
  });
  return chunk;
}

/// The 16 bytes that start `shift` bytes into `low` and go on in `high`.
[[nodiscard]] constexpr Chunk realigned(const Chunk& low, const Chunk& high, int shift) {
  // Registers can be named only by constants, so whole words move by two and then by one.
  const auto pick = [](int bit, std::uint32_t no, std::uint32_t yes) { return bit ? yes : no; };
  const auto word = [&](int i) { return i < 4 ? low.words[i] : high.words[i - 4]; };
  const auto by_two = [&](int i) { return pick(shift & 8, word(i), word(i + 2)); };
  const auto by_one = [&](int i) { return pick(shift & 4, by_two(i), by_two(i + 1)); };
  const auto funnel = [&](int i) {
    const std::uint64_t pair = std::uint64_t{by_one(i + 1)} << 32 | by_one(i);
    return static_cast<std::uint32_t>(pair >> (shift & 3) * 8);
  };
  return {{funnel(0), funnel(1), funnel(2), funnel(3)}};
}

}  // namespace tilewright
