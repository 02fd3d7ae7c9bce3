// CUDA's f16, on the compiler's own. HIP's header differs between the host and the GPU, and its
// `__half_raw{bits}` takes the bits for a value.
#pragma once

#include <cuda_runtime_api.h>

#include <bit>
#include <cstdint>

struct __half_raw {
  std::uint16_t x;
};

struct __half {
  __half() = default;
  constexpr __half(__half_raw raw) : bits(raw.x) {}

  std::uint16_t bits;
};

constexpr __half __ushort_as_half(std::uint16_t bits) { return __half_raw{bits}; }
constexpr std::uint16_t __half_as_ushort(__half value) { return value.bits; }

constexpr float __half2float(__half value) { return std::bit_cast<_Float16>(value); }

constexpr __half __float2half_rn(float value) {
  return std::bit_cast<__half>(static_cast<_Float16>(value));
}
