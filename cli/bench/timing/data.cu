#include "bench/timing/data.hpp"

#include <cstdint>

#include "bench/timing/loop.cuh"

namespace tilewright::cli {
namespace {

struct NormalFill {
  void* data;
  DType dtype;
  std::int64_t count;
  std::uint64_t seed;
  float scale;

  [[nodiscard]] constexpr std::int64_t size() const { return count; }

  __host__ __device__ void operator()(std::int64_t i) const {
    store_element(data, dtype, i, scale * normal(seed, i));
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
