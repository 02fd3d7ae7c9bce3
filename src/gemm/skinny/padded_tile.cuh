#pragma once

#include "gemm/skinny/input.hpp"
#include "gemm/skinny/mma_layout.hpp"
#include "gpu/ptx/async_copy.cuh"
#include "gpu/ptx/mma.cuh"
#include "gpu/ptx/warp.cuh"

namespace tilewright::skinny::mma {

/// `length` x `depth` elements in shared memory, in padded lines that run the way the input's do.
template <Major major, int length, int depth>
class PaddedTile {
 public:
  explicit __device__ PaddedTile(Bits* data) : data_(data) {}

  /// The whole block starts copying the tile at the window's corner. What lies outside the window
  /// is not read, and becomes zero.
  __device__ void load(const Window& window) const {
    constexpr int vector = 16 / sizeof(Bits);
    constexpr int vectors_a_line = width / vector;
    constexpr int lines_a_pass = threads / vectors_a_line;
    static_assert(lines % lines_a_pass == 0);
    const int offset = static_cast<int>(threadIdx.x % vectors_a_line) * vector;
    const int valid = max(min(window.width - offset, vector), 0);
#pragma unroll
    for (int first = 0; first < lines; first += lines_a_pass) {
      const int line = first + static_cast<int>(threadIdx.x / vectors_a_line);
      const bool is_inside = line < window.rows && valid > 0;
      ptx::copy_async(data_ + line * pitch + offset,
                      is_inside ? window.at(line, offset) : window.corner,
                      is_inside ? valid * int{sizeof(Bits)} : 0);
    }
  }

  /// The warp reads the 16 x 16 block at (`first`, `k`).
  [[nodiscard]] __device__ ptx::Quarters read(int first, int k) const {
    const int quarter = ptx::lane_index() / 8;
    const int line = ptx::lane_index() % 8;
    first += quarter % 2 * 8;
    k += quarter / 2 * 8;
    return ptx::load_quarters<!along_k>(
        data_ + (along_k ? (first + line) * pitch + k : (k + line) * pitch + first));
  }

 private:
  static constexpr bool along_k = major == Major::k;
  static constexpr int lines = along_k ? length : depth;
  static constexpr int width = along_k ? depth : length;
  static constexpr int pitch = width + line_padding;

  Bits* data_;
};

}  // namespace tilewright::skinny::mma
