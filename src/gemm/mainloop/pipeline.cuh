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
      : Stage(pipeline, shared, shared + Pipeline::barrier_bytes) {}

  /// Of a further pipeline, which lies elsewhere.
  __device__ Stage(const Pipeline& pipeline, std::uint32_t barriers, std::uint32_t data)
      : pipeline_(pipeline),
        first_barriers_(barriers),
        first_data_(data),
        barriers_(barriers),
        data_(data) {}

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

  // For whoever takes a stage over from its consumers in the same turn.
  __device__ void wait_until_released() const { empty().wait(phase_); }
  [[nodiscard]] __device__ bool is_released() const { return empty().has_passed(phase_); }

  __device__ void advance() {
    data_ += pipeline_.stage_bytes;
    barriers_ += ptx::Barrier::bytes;
    if (barriers_ == first_barriers_ + pipeline_.stages * ptx::Barrier::bytes) {
      data_ = first_data_;
      barriers_ = first_barriers_;
      phase_ ^= 1;
    }
  }

  /// Passes over the stages that other consumers take.
  __device__ void skip(unsigned count) {
    count += (barriers_ - first_barriers_) / ptx::Barrier::bytes;
    const unsigned turns = count / pipeline_.stages;
    const unsigned index = count - turns * pipeline_.stages;
    data_ = first_data_ + index * pipeline_.stage_bytes;
    barriers_ = first_barriers_ + index * ptx::Barrier::bytes;
    phase_ ^= static_cast<int>(turns % 2);
  }

 private:
  const Pipeline& pipeline_;
  std::uint32_t first_barriers_, first_data_;
  std::uint32_t barriers_, data_;
  int phase_ = 0;
};

}  // namespace tilewright
