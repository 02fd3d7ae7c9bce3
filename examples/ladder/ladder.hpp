// The optimisation ladder: kernels for C = alpha A B + beta C, each of which adds one idea to the
// last. docs/ladder.md walks through them. They use nothing of the library.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <climits>
#include <cstdint>
#include <span>

namespace ladder {

/// The most that a thread loads or stores with one instruction.
inline constexpr int vector_bytes = 16;

/// Row-major. Rows start `pitch` elements apart, which is at least `cols`.
template <class T>
struct Matrix {
  T* data;
  std::int64_t rows, cols, pitch;

  __host__ __device__ T& operator()(std::int64_t row, std::int64_t col) const {
    return data[row * pitch + col];
  }

  /// Whether every row starts where a vector may.
  [[nodiscard]] __host__ __device__ bool is_aligned() const {
    return (reinterpret_cast<std::uintptr_t>(data) | pitch * sizeof(T)) % vector_bytes == 0;
  }
};

/// Both types accumulate in f32, and are rounded once. If beta is 0, C is not read.
template <class T>
struct Gemm {
  Matrix<const T> a, b;
  Matrix<T> c;
  float alpha = 1;
  float beta = 0;

  [[nodiscard]] __host__ __device__ std::int64_t depth() const { return a.cols; }
};

template <class T>
using Run = cudaError_t (*)(const Gemm<T>&, cudaStream_t);

struct Rung {
  const char* name;
  bool is_vectorised;
  const char* idea;
  Run<float> f32;  ///< Null for the tensor cores.
  Run<__half> f16;
  int oldest_gpu = 70;  ///< Compute capabilities.
  int newest_gpu = INT_MAX;

  /// If there is one, it says whether the rung would hand a product to the rung below.
  bool (*steps_down)(const Gemm<__half>&) = nullptr;

  [[nodiscard]] bool runs_on(int gpu) const { return gpu >= oldest_gpu && gpu <= newest_gpu; }
};

/// From the bottom.
[[nodiscard]] std::span<const Rung> rungs();

// These two are compiled apart from the rest, for newer GPUs.

namespace v08 {
cudaError_t run(const Gemm<__half>& gemm, cudaStream_t stream);
}

namespace v09 {
cudaError_t run(const Gemm<__half>& gemm, cudaStream_t stream);
bool steps_down(const Gemm<__half>& gemm);
}  // namespace v09

}  // namespace ladder
