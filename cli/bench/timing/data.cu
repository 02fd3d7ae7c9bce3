#include "bench/timing/data.hpp"

#include <cstdint>

#include "bench/timing/loop.cuh"

namespace tilewright::cli {
namespace {

// Element `index` of a standard normal sequence, by Box-Muller.
__host__ __device__ float normal(std::uint64_t seed, std::int64_t index) {
  const std::uint64_t bits = random_bits(seed, static_cast<std::uint64_t>(index));
  const float radius = static_cast<float>((bits >> 40U) + 1) * 0x1p-24F;
  const float turns = static_cast<float>(bits & 0xFFFFFFU) * 0x1p-24F;
  return sqrtf(-2 * logf(radius)) * cosf(6.2831853F * turns);
}

struct NormalFill {
  void* data;
  DType dtype;
  std::int64_t count;
  std::uint64_t seed;
  float scale;

  [[nodiscard]] constexpr std::int64_t size() const { return count; }

  __host__ __device__ void operator()(std::int64_t i) const {
    const float value = scale * normal(seed, i);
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
};

struct Comparison {
  Matrix result;
  const Expected* expected;
  Tolerance tolerance;
  Mismatches* mismatches = nullptr;  ///< On the GPU.

  [[nodiscard]] constexpr std::int64_t size() const {
    return result.batch * result.rows * result.cols;
  }

  [[nodiscard]] __host__ __device__ bool is_right(std::int64_t i) const {
    return tolerance.admits(load_element(result.data, result.dtype, i), expected[i]);
  }

  __device__ void operator()(std::int64_t i) const {
    if (is_right(i)) return;
    atomicAdd(&mismatches->count, 1ULL);
    atomicMin(&mismatches->first, static_cast<decltype(mismatches->first)>(i));
  }
};

__device__ unsigned spacer_launches;

__global__ void spacer_kernel() { atomicAdd(&spacer_launches, 1U); }

}  // namespace

void fill_normal(Device device, void* data, DType dtype, std::int64_t size, std::uint64_t seed,
                 float scale) {
  run_loop(device, NormalFill{data, dtype, size, seed, scale});
}

Mismatches compare(const Matrix& result, const Expected* expected, const Tolerance& tolerance) {
  Comparison comparison{result, expected, tolerance};
  Mismatches mismatches;
  if (result.device == host) {
    for (std::int64_t i = 0; i < comparison.size(); ++i) {
      if (!comparison.is_right(i) && mismatches.count++ == 0) mismatches.first = i;
    }
    return mismatches;
  }
  static const Buffer tally(result.device, sizeof mismatches);
  comparison.mismatches = tally.as<Mismatches>();
  check(cudaMemcpyAsync(tally.data(), &mismatches, sizeof mismatches, cudaMemcpyHostToDevice,
                        stream()));
  launch_loop(comparison);
  tally.read(0, &mismatches, sizeof mismatches);
  return mismatches;
}

float element_at(const void* data, DType dtype, std::int64_t index) {
  return load_element(data, dtype, index);
}

void launch_spacer() {
  spacer_kernel<<<1, 1, 0, stream()>>>();
  check(cudaGetLastError());
}

}  // namespace tilewright::cli
