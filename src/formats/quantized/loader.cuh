// Takes a quantised weight to shared memory, without TMA.
#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/quantized/format.hpp"
#include "ptx/async_copy.cuh"
#include "ptx/warp.cuh"

namespace tilewright::quantized {

/// Each warp copies one strip of tile after tile along K, which is `depth` bricks in a row.
template <int depth>
class StripLoader {
 public:
  __device__ StripLoader(const Input& weight, int row, int col)
      : run_bytes_(depth * static_cast<int>(weight.pitch * sizeof(Bits))) {
    const int strip = ptx::warp_index();
    const Window window = Quantized::window<f16, Major::k>(weight, 0, row, col);
    source_ = reinterpret_cast<const std::byte*>(window.at(strip, 0)) + lane_offset();
    destination_ = strip * run_bytes_ + lane_offset();
    bytes_left_ = strip < window.rows ? window.width * static_cast<int>(sizeof(Bits)) : 0;
  }

  /// Starts copying the next tile. A brick past the weight's edge is not read, and becomes zero.
  __device__ void load(std::uint32_t address) {
#pragma unroll
    for (int offset = 0; offset < depth * Encoding::most_bytes; offset += ptx::warp_size * 16) {
      ptx::cp_async(address + destination_ + offset, source_ + offset,
                    offset + lane_offset() < bytes_left_, offset + lane_offset() < run_bytes_);
    }
    source_ += run_bytes_;
    bytes_left_ -= run_bytes_;
  }

 private:
  static __device__ int lane_offset() { return ptx::lane_index() * 16; }

  int run_bytes_;
  const std::byte* source_;
  int destination_;
  int bytes_left_;
};

}  // namespace tilewright::quantized
