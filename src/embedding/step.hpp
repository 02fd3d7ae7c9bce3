// The arithmetic of an update. The host and the GPU run the same code.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "embedding/job.hpp"

namespace tilewright::embedding {

/// MurmurHash3's finaliser.
[[nodiscard]] constexpr std::uint32_t mixed(std::uint32_t x) {
  x = (x ^ x >> 16) * 0x85ebca6bU;
  x = (x ^ x >> 13) * 0xc2b2ae35U;
  return x ^ x >> 16;
}

/// Rounds to one of the two nearest values of a 16-bit type, so that the mean over `noise` is
/// exact.
[[nodiscard]] __host__ __device__ inline float round_at_random(float value, DType dtype,
                                                               std::uint32_t noise) {
  // Below its least normal value f16 has the spacing of the binade above.
  const float lift = dtype == f16 && fabsf(value) < 0x1p-14F ? copysignf(0x1p-14F, value) : 0;
  float lifted = value + lift;
  std::uint32_t bits = 0;
  memcpy(&bits, &lifted, sizeof(bits));
  if ((bits >> 23 & 0xff) == 0xff) return value;
  const std::uint32_t dropped = dtype == f16 ? 0x1fff : 0xffff;
  bits = (bits + (noise & dropped)) & ~dropped;
  memcpy(&lifted, &bits, sizeof(bits));
  return copysignf(lifted - lift, value);
}

/// A table's part in one update.
struct alignas(16) Target {
  [[nodiscard]] constexpr std::byte* operator[](std::uint32_t row) const {
    return data + std::uint64_t{row} * stride;
  }

  [[nodiscard]] constexpr std::uint32_t seed_of(std::uint32_t row) const {
    return mixed(seed + row);
  }

  std::byte* data = nullptr;
  std::uint32_t stride = 0;
  int dim = 0;
  float rate = 0;  ///< From `Step::start`, as are the seed and the next count.
  std::uint32_t seed = 0;
  std::uint32_t rows = 0;  ///< 0 if the update leaves it out.
  DType dtype = f32;
  std::uint64_t first_row = 0;  ///< If the rows of all targets are numbered in turn.
  float* moments = nullptr;
  float* first_moments = nullptr;
  std::int64_t* count = nullptr;  ///< Of its steps.
  std::int64_t next_count = 0;
};

struct Step {
  [[nodiscard]] constexpr bool is_skipped() const {
    return found_inf != nullptr && *found_inf != 0;
  }

  [[nodiscard]] constexpr float factor() const {
    return gradient_factor == nullptr ? 1 : *gradient_factor;
  }

  /// Reads what only the tables' device knows.
  __host__ __device__ void start(Target& target, int table) const {
    target.next_count = (target.count == nullptr ? 0 : *target.count) + 1;
    target.rate = device_lr == nullptr ? lr : *device_lr;
    if (optimizer == Optimizer::adam) {
      const auto steps = static_cast<double>(target.next_count);
      target.rate =
          static_cast<float>(target.rate * sqrt(1 - pow(beta2, steps)) / (1 - pow(beta1, steps)));
    }
    const auto stir = [&](std::uint64_t bits) {
      target.seed = mixed(mixed(target.seed + static_cast<std::uint32_t>(bits)) +
                          static_cast<std::uint32_t>(bits >> 32));
    };
    stir(seed);
    stir(target.next_count);
    stir(table);
  }

  /// Adagrad's moment for a row, after a gradient whose squares add up to `squares`.
  [[nodiscard]] static constexpr float moment_after(float moment, float squares, int dim) {
    return moment + squares / static_cast<float>(dim);
  }

  [[nodiscard]] __host__ __device__ float over_root(float value, float moment) const {
    const float root = sqrtf(moment) + eps;
    return root == 0 ? 0 : value / root;  // What has had no gradient but zero stays put.
  }

  /// Advances an item's moments, and returns what Adam follows in place of the gradient.
  [[nodiscard]] __host__ __device__ float adam(float gradient, float& first, float& second) const {
    first = fmaf(gradient - first, static_cast<float>(1 - beta1), first);
    second = fmaf(fmaf(gradient, gradient, -second), static_cast<float>(1 - beta2), second);
    return over_root(first, second);
  }

  /// An item's new value, which `dtype` holds exactly.
  [[nodiscard]] __host__ __device__ static float moved(float value, float gradient, float rate,
                                                       DType dtype, std::uint32_t row_seed,
                                                       int column) {
    const float exact = fmaf(-rate, gradient, value);
    if (dtype == f32) return exact;
    // Without a step count a graph replays one seed for ever, so the value stirs the noise too.
    std::uint32_t bits = 0;
    memcpy(&bits, &exact, sizeof(bits));
    const std::uint32_t place = row_seed + static_cast<std::uint32_t>(column) * 0x9e3779b9U;
    return round_at_random(exact, dtype, mixed(place ^ bits));
  }

  Optimizer optimizer = Optimizer::sgd;
  float lr = 0;
  float eps = 0;
  std::uint64_t seed = 0;
  double beta1 = 0;
  double beta2 = 0;
  const float* device_lr = nullptr;
  const float* gradient_factor = nullptr;
  const float* found_inf = nullptr;
};

/// One step on the sum of several jobs' gradients.
struct Update {
  [[nodiscard]] std::uint64_t row_count() const {
    return targets.back().first_row + targets.back().rows;
  }

  std::span<Job> jobs;
  std::span<Target> targets;  ///< One for each table.
  Step step;
  float* squared_norms = nullptr;  ///< For each table. If given, nothing else is written.
};

/// Of all the jobs.
[[nodiscard]] inline std::int64_t count_indices(std::span<const Job> jobs) {
  std::int64_t count = 0;
  for (const Job& job : jobs) count += job.indices.size;
  return count;
}

}  // namespace tilewright::embedding
