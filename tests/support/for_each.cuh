// Visits every element of a view where it lives. One source then serves both back ends, and
// operands of many gigabytes never cross the bus.
#pragma once

#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>

#include "core/element.hpp"
#include "support/finish.hpp"
#include "support/gpu.hpp"
#include "support/memory.hpp"
#include "tilewright/view.hpp"

namespace tilewright::test {

struct Index {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t col;
};

/// SplitMix64's output function.
__host__ __device__ inline std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// An axis of size one broadcasts.
__host__ __device__ inline std::int64_t offset_of(const Matrix& view, Index at) {
  return (view.batch == 1 ? 0 : at.batch * view.batch_stride) +
         (view.rows == 1 ? 0 : at.row * view.row_stride) +
         (view.cols == 1 ? 0 : at.col * view.col_stride);
}

__host__ __device__ inline float load(const Matrix& view, Index at) {
  return load_element(view.data, view.dtype, offset_of(view, at));
}

/// As e4m3, an infinity becomes NaN.
__host__ __device__ inline void store(const Matrix& view, Index at, float value) {
  void* data = const_cast<void*>(view.data);
  if (view.dtype == e4m3) {
    static_cast<std::uint8_t*>(data)[offset_of(view, at)] =
        __nv_cvt_float_to_fp8(std::isinf(value) ? NAN : value, __NV_SATFINITE, __NV_E4M3);
  } else {
    store_element(data, view.dtype, offset_of(view, at), value);
  }
}

__host__ __device__ inline Index nth_index(const Matrix& view, std::int64_t n) {
  const std::int64_t line = n / view.cols;
  return {line / view.rows, line % view.rows, n % view.cols};
}

template <typename Visit>
__global__ void visit_elements(Matrix view, std::int64_t count, Visit visit) {
  const std::int64_t threads = std::int64_t{gridDim.x} * blockDim.x;
  for (auto n = (std::int64_t{blockIdx.x} * blockDim.x) + threadIdx.x; n < count; n += threads) {
    visit(nth_index(view, n));
  }
}

/// Calls `visit(Index)` in no particular order, and returns when all calls are done.
template <typename Visit>
void for_each(const Matrix& view, const Visit& visit) {
  const std::int64_t count = view.batch * view.rows * view.cols;
  if (view.device == host) {
    for (std::int64_t n = 0; n < count; ++n) visit(nth_index(view, n));
  } else if (count > 0) {
    constexpr int threads = 64;  // Small blocks spread a small view over many SMs.
    const auto blocks = static_cast<int>(std::min<std::int64_t>((count / threads) + 1, 1 << 16));
    visit_elements<<<blocks, threads, 0, thread_stream()>>>(view, count, visit);
    require(cudaGetLastError());
    finish();
  }
}

/// What a judge says of one element.
struct Verdict {
  bool right;
  float found;
  float low;  ///< The least and the greatest value that would be right.
  float high;
};

struct Faults {
  static constexpr unsigned kept = 4;

  unsigned long long count;
  std::array<Index, kept> places;
  std::array<Verdict, kept> verdicts;
};

template <typename Judge>
struct RecordFaults {
  Judge judge;
  Faults* faults;

  __host__ __device__ void operator()(Index at) const {
    const Verdict verdict = judge(at);
    if (verdict.right) return;
#ifdef __CUDA_ARCH__
    const auto slot = atomicAdd(&faults->count, 1ULL);
#else
    const auto slot = faults->count++;
#endif
    if (slot >= Faults::kept) return;
    faults->places[slot] = at;
    faults->verdicts[slot] = verdict;
  }
};

/// Counts the elements that `judge(Index)` finds wrong and lists the first few. Empty if none is.
template <typename Judge>
std::string list_faults(const Matrix& view, const Judge& judge) {
  const Memory memory(view.device, sizeof(Faults));
  set_bytes(view.device, memory.bytes(), 0);
  for_each(view, RecordFaults<Judge>{judge, reinterpret_cast<Faults*>(memory.data())});
  Faults faults{};
  copy_bytes(view.device, &faults, memory.data(), sizeof(Faults));
  if (faults.count == 0) return {};

  std::ostringstream text;
  text.precision(9);
  text << faults.count << " of " << view.batch * view.rows * view.cols << " elements\n";
  for (unsigned i = 0; i < Faults::kept && i < faults.count; ++i) {
    const Index at = faults.places[i];
    const Verdict verdict = faults.verdicts[i];
    text << "  [" << at.batch << ", " << at.row << ", " << at.col << "] is " << verdict.found
         << ", not " << verdict.low;
    if (verdict.low < verdict.high) text << " to " << verdict.high;
    text << '\n';
  }
  return text.str();
}

}  // namespace tilewright::test
