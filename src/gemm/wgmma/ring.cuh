// The wgmma kernel's ring of stages, and the barriers that pass each one to and fro.
#pragma once

#include <cstdint>

#include "gemm/wgmma/layout.hpp"
#include "gpu/ptx/barrier.cuh"

namespace tilewright::wgmma {

/// A warp's place in the ring. It carries on from one tile to the next.
class Stage {
 public:
  __device__ Stage(const Layout& layout, std::uint32_t shared) : layout_(layout), shared_(shared) {}

  [[nodiscard]] __device__ std::uint32_t a() const {
    return shared_ + barrier_bytes + index_ * layout_.stage_bytes;
  }
  [[nodiscard]] __device__ std::uint32_t b() const { return a() + layout_.a_bytes; }

  [[nodiscard]] __device__ ptx::Barrier landed() const { return barrier(index_); }

  /// Counts the warps of the whole cluster, since each block's copies land in both.
  [[nodiscard]] __device__ ptx::Barrier consumed() const { return barrier(max_stages + index_); }

  /// Returns at once during the first turn of the ring.
  __device__ void wait_until_free() const { consumed().wait(parity_ ^ 1); }
  __device__ void wait_until_full() const { landed().wait(parity_); }

  __device__ void advance() {
    if (++index_ == layout_.stages) {
      index_ = 0;
      parity_ ^= 1;
    }
  }

 private:
  static_assert(2 * max_stages * ptx::Barrier::bytes <= barrier_bytes);

  [[nodiscard]] __device__ ptx::Barrier barrier(int index) const {
    return ptx::Barrier(shared_ + index * ptx::Barrier::bytes);
  }

  const Layout& layout_;
  std::uint32_t shared_;
  int index_ = 0;
  int parity_ = 0;
};

}  // namespace tilewright::wgmma
