// `wgmma` can transpose only 16-bit types, so an MN-major left operand of any other type passes
// through registers.
#pragma once

#include <array>
#include <cstdint>

#include "formats/slab.hpp"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// A warp's left operands for one slab of f32, from swizzled panels of 32 rows.
__device__ inline auto read_transposed_words(std::uint32_t tile, int warp) {
  constexpr int k = 8;
  constexpr int side = slab_k(f32);
  const int lane = ptx::lane_index();
  const std::uint32_t panel = tile + warp / 2 * side * slab_bytes;
  std::array<ptx::Fragment<ptx::Side::left>, side / k> operands;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const int line = lane % 4 + j / 2 * 4;
    const int row = warp % 2 * strip_rows + lane / 4 + j % 2 * 8;
    const std::uint32_t first = panel + line * slab_bytes + (row * size_of(f32) ^ line * 16);
#pragma unroll
    for (int i = 0; i < side / k; ++i)
      operands[i].r[j] = ptx::load_shared_word(first + i * k * slab_bytes);
  }
  return operands;
}

/// A warp's strip of an 8-bit tile whose lines, one for each k, are 64 or 128 bytes and swizzled.
/// `ldmatrix` transposes it as pairs of neighbouring rows, and `prmt` parts the pairs:
///
///   two blocks give a lane   | k0 r0, k0 r1, k1 r0, k1 r1 |   | k2 r0, k2 r1, k3 r0, k3 r1 |
///   which become             | k0 r0, k1 r0, k2 r0, k3 r0 |   | k0 r1, k1 r1, k2 r1, k3 r1 |
///
/// The instruction takes those for rows that lie eight apart, so its results come out interleaved.
class TransposedBytes {
 public:
  __device__ TransposedBytes(std::uint32_t tile, int warp, int line_bytes)
      : line_bytes_(line_bytes) {
    // A block's lower four lines trade with its neighbour's, which spreads them over the banks.
    const int lane = ptx::lane_index();
    const int k = lane / 16 * 16 + lane / 2 % 4 * 4 + (lane / 8 ^ lane / 4) % 2 * 2 + lane % 2;
    const int offset = k * line_bytes + warp * strip_rows;
    address_ = tile + (offset ^ (offset >> 3 & (line_bytes - 16)));
    even_bytes_ = lane % 4 < 2 ? 0x6420 : 0x2064;
  }

  /// The left operands of one slab's instructions.
  [[nodiscard]] __device__ auto read(int slab) const {
    constexpr int k = 32;
    std::array<ptx::Fragment<ptx::Side::left>, slab_bytes / k> operands;
#pragma unroll
    for (int i = 0; i < slab_bytes / k; ++i) {
      const auto blocks = ptx::ldmatrix<ptx::Side::left, true>(
          address_ + (slab * slab_bytes + i * k) * line_bytes_);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        operands[i].r[j] =
            __byte_perm(blocks.r[j / 2 * 2], blocks.r[j / 2 * 2 + 1], even_bytes_ + j % 2 * 0x1111);
      }
    }
    return operands;
  }

  /// Puts the rows of the results in order.
  template <int n>
  static __device__ void sort(ptx::Accumulators<f32, n>& accumulators) {
    const int lane = ptx::lane_index();
#pragma unroll
    for (int i = 0; i < n / 4; ++i) {
      std::uint32_t* column = accumulators.words + i / 2 * 4 + i % 2;
      const auto row = [&, even = column[0], odd = column[2]](int first_lane) {
        const int source = first_lane + lane / 8 * 4 + lane % 4;
        const std::uint32_t of_even = __shfl_sync(~0U, even, source);
        const std::uint32_t of_odd = __shfl_sync(~0U, odd, source);
        return lane / 4 % 2 == 0 ? of_even : of_odd;
      };
      column[0] = row(0);
      column[2] = row(ptx::warp_size / 2);
    }
  }

 private:
  std::uint32_t address_;
  int line_bytes_;
  int even_bytes_;  ///< Selects them from two blocks.
};

}  // namespace tilewright
