// An operand's tiles on their way from global memory to the tensor cores, without TMA.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/input.hpp"
#include "ptx/async_copy.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// `length` x `depth` elements in shared memory, in lines that run the way the input's do.
template <Major major, int length, int depth>
struct SwizzledTile {
  static constexpr bool along_k = major == Major::k;
  static constexpr int lines = along_k ? length : depth;
  static constexpr int width = along_k ? depth : length;
  static constexpr int bytes = length * depth * sizeof(Bits);

  /// Vectors trade places within 128 bytes, so that a column of eight lies in eight groups of
  /// banks. Padding would do that too, but splits each copied cache line in two.
  [[nodiscard]] static __device__ std::uint32_t byte_of(unsigned line, unsigned offset) {
    constexpr unsigned places = std::min(width / vector_size, 8);
    const unsigned twist = line / (8 / places) % places;
    return (line * width + (offset ^ (twist * vector_size))) * sizeof(Bits);
  }

  /// The warp reads the block at (`first`, `k`) of the tile at `address`.
  template <ptx::Side side>
  [[nodiscard]] static __device__ ptx::Fragment<side> read(std::uint32_t address, int first,
                                                           int k) {
    const int quarter = ptx::lane_index() / 8;
    const int line = ptx::lane_index() % 8;
    first += ptx::Fragment<side>::first_of(quarter);
    k += ptx::Fragment<side>::k_of(quarter);
    return ptx::ldmatrix<side, !along_k>(
        address + (along_k ? byte_of(first + line, k) : byte_of(k + line, first)));
  }
};

/// Starts copying elements `first` to `end` of a vector, and makes those after them zero. An
/// asynchronous copy of part of a vector still counts as a read of all of it, so unless that is
/// allowed, the elements go through registers.
__device__ inline void copy_part_of_vector(std::uint32_t destination, const Bits* source,
                                           std::int64_t stride, int first, int end,
                                           bool may_read_whole) {
  if (may_read_whole && end > 0) {
    ptx::cp_async_partial(destination, source, end * int{sizeof(Bits)});
    return;
  }
  std::uint32_t pairs[vector_size / 2] = {};
#pragma unroll
  for (int i = 0; i < vector_size; ++i) {
    const std::uint32_t element = i >= first && i < end ? source[i * stride] : 0;
    pairs[i / 2] |= element << (i % 2 * 16);
  }
  ptx::store_shared(destination, float4{__uint_as_float(pairs[0]), __uint_as_float(pairs[1]),
                                        __uint_as_float(pairs[2]), __uint_as_float(pairs[3])});
}

/// The same for the last vector of an aligned line, which few tiles have.
TILEWRIGHT_OUT_OF_LINE __device__ inline void copy_ragged_vector(std::uint32_t destination,
                                                                 const Bits* source, int count,
                                                                 bool may_read_whole) {
  copy_part_of_vector(destination, source, 1, 0, count, may_read_whole);
}

/// One thread's share in copying tile after tile along K. It keeps running addresses, since
/// working them out afresh takes more instructions than the rest of a step.
template <class Tile, int threads>
class TileLoader {
 public:
  /// The first tile is at the window's corner.
  explicit __device__ TileLoader(const Window& window) {
    const int line = static_cast<int>(threadIdx.x / vectors_a_line);
    const int offset = static_cast<int>(threadIdx.x % vectors_a_line) * vector_size;
    source_ = window.at(line, offset);
    pitch_ = window.pitch;
    destination_ = Tile::byte_of(line, offset);
    lines_left_ = window.rows - line;
    width_left_ = window.width - offset;
  }

  /// Starts copying the next tile. What lies outside the window is not read, and becomes zero.
  __device__ void load(std::uint32_t address) {
    address += destination_;
    if (width_left_ > 0 && width_left_ < vector_size) [[unlikely]] {
      load_ragged(address);
    } else {
#pragma unroll
      for (int line = 0; line < Tile::lines; line += lines_a_pass) {
        ptx::cp_async(address + line * line_bytes, source_ + line * pitch_,
                      line < lines_left_ && width_left_ > 0);
      }
    }
    if constexpr (Tile::along_k) {
      source_ += Tile::width;
      width_left_ -= Tile::width;
    } else {
      source_ += Tile::lines * pitch_;
      lines_left_ -= Tile::lines;
    }
  }

 private:
  /// Pitches are whole vectors, so only the last line's last vector reaches out of the matrix.
  __device__ void load_ragged(std::uint32_t address) const {
#pragma unroll 1
    for (int line = 0; line < Tile::lines; line += lines_a_pass) {
      copy_ragged_vector(address + line * line_bytes, source_ + line * pitch_,
                         line < lines_left_ ? width_left_ : 0, line + 1 < lines_left_);
    }
  }

  static constexpr int line_bytes = Tile::width * sizeof(Bits);
  static constexpr int vectors_a_line = Tile::width / vector_size;
  static constexpr int lines_a_pass = threads / vectors_a_line;
  static_assert(Tile::lines % lines_a_pass == 0 && lines_a_pass % 8 == 0,
                "every pass has the same swizzle");

  const Bits* source_;
  std::int64_t pitch_;
  std::uint32_t destination_;
  int lines_left_, width_left_;
};

}  // namespace tilewright
