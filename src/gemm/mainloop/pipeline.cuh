// The barriers that pass a pipeline's stages between producers and consumers (sm_90).
#pragma once

#include <cstdint>

#include "gemm/mainloop/pipeline.hpp"
#include "ptx/barrier.cuh"

namespace tilewright {

/// A warp's place in the pipeline. It keeps running addresses, because one thread issues all of an
/// input's copies and each instruction between them counts.
class Stage {
 public:
  /// Barriers lie in rows of one for each stage. The first row says that a stage is empty, the next
  /// `max_inputs` that an input has filled its part, and a kernel may use the rest as it likes.
  static constexpr int max_inputs = 2;
  static constexpr int first_free_row = 1 + max_inputs;

  static __device__ ptx::Barrier barrier(std::uint32_t shared, int row, int index = 0) {
    return ptx::Barrier(shared + (row * Pipeline::max_stages + index) * ptx::Barrier::bytes);
  }

  __device__ Stage(const Pipeline& pipeline, std::uint32_t shared)
      : pipeline_(pipeline),
        shared_(shared),
        data_(shared + Pipeline::barrier_bytes),
        barriers_(shared) {}

  [[nodiscard]] __device__ std::uint32_t data() const { return data_; }

  /// Of this stage, or of one that lies `ahead` in the first turn of the pipeline.
  [[nodiscard]] __device__ ptx::Barrier empty(int ahead = 0) const {
    return barrier(barriers_, 0, ahead);
  }
  [[nodiscard]] __device__ ptx::Barrier full(int input = 0, int ahead = 0) const {
    return barrier(barriers_, 1 + input, ahead);
  }

  /// Returns at once during the first turn of the pipeline.
  __device__ void wait_until_empty() const { empty().wait(phase_ ^ 1); }
  __device__ void wait_until_full(int input = 0) const { full(input).wait(phase_); }

  __device__ void advance() {
    data_ += pipeline_.stage_bytes;
    barriers_ += ptx::Barrier::bytes;
    if (barriers_ == shared_ + pipeline_.stages * ptx::Barrier::bytes) {
      data_ = shared_ + Pipeline::barrier_bytes;
      barriers_ = shared_;
      phase_ ^= 1;
    }
  }

 private:
  const Pipeline& pipeline_;
  std::uint32_t shared_, data_, barriers_;
  int phase_ = 0;
};

}  // namespace tilewright
