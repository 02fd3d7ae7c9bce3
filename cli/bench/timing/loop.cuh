// Loops that run on the GPU or the host. A loop has `size()` independent steps, `loop(i)`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <cstdint>
#include <thread>
#include <vector>

#include "bench/timing/device.hpp"

namespace tilewright::cli {

/// Element `index` of a random sequence, by SplitMix64.
__host__ __device__ inline std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = ((seed << 56U) + index) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31U);
}

/// Element `index` of a standard normal sequence, by Box-Muller.
__host__ __device__ inline float normal(std::uint64_t seed, std::int64_t index) {
  const std::uint64_t bits = random_bits(seed, static_cast<std::uint64_t>(index));
  const float radius = static_cast<float>((bits >> 40U) + 1) * 0x1p-24F;
  const float turns = static_cast<float>(bits & 0xFFFFFFU) * 0x1p-24F;
  return sqrtf(-2 * logf(radius)) * cosf(6.2831853F * turns);
}

__host__ __device__ inline float load_element(const void* data, DType dtype, std::int64_t index) {
  if (dtype == f16) return static_cast<const __half*>(data)[index];
  if (dtype == bf16) return static_cast<const __nv_bfloat16*>(data)[index];
  if (dtype == e4m3) return static_cast<float>(static_cast<const __nv_fp8_e4m3*>(data)[index]);
  return static_cast<const float*>(data)[index];
}

__host__ __device__ inline void store_element(void* data, DType dtype, std::int64_t i,
                                              float value) {
  if (dtype == f16) {
    static_cast<__half*>(data)[i] = value;
  } else if (dtype == bf16) {
    static_cast<__nv_bfloat16*>(data)[i] = value;
  } else if (dtype == e4m3) {
    static_cast<__nv_fp8_e4m3*>(data)[i] = __nv_fp8_e4m3(value);
  } else {
    static_cast<float*>(data)[i] = value;
  }
}

inline constexpr int loop_threads = 256;

/// Every kernel strides over its work, so that no size meets a limit of the grid.
inline unsigned grid_for(std::int64_t blocks) {
  return static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 16));
}

// Without a number of blocks the compiler saves registers, and takes the gather's loads in turn.
template <class Loop>
__global__ __launch_bounds__(loop_threads, 4) void loop_kernel(const __grid_constant__ Loop loop) {
  const std::int64_t first = (std::int64_t{blockIdx.x} * loop_threads) + threadIdx.x;
  for (std::int64_t i = first; i < loop.size(); i += std::int64_t{gridDim.x} * loop_threads)
    loop(i);
}

template <class Loop>
void launch_loop(const Loop& loop) {
  const unsigned grid = grid_for((loop.size() + loop_threads - 1) / loop_threads);
  loop_kernel<<<grid, loop_threads, 0, stream()>>>(loop);
  check(cudaGetLastError());
}

template <class Body>
void parallel_for(std::int64_t size, const Body& body) {
  const std::int64_t threads = std::max(1U, std::thread::hardware_concurrency());
  const std::int64_t share = (size + threads - 1) / threads;
  std::vector<std::jthread> workers;
  for (std::int64_t begin = 0; begin < size; begin += share) {
    workers.emplace_back([&body, begin, end = std::min(size, begin + share)] {
      for (std::int64_t i = begin; i < end; ++i) body(i);
    });
  }
}

template <class Loop>
void run_loop(Device device, const Loop& loop) {
  if (device == host) {
    parallel_for(loop.size(), loop);
  } else {
    launch_loop(loop);
  }
}

}  // namespace tilewright::cli
