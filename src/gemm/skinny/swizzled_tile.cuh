// An operand's tiles on their way from global memory to the tensor cores, without TMA.
#pragma once

#include <algorithm>
#include <cstdint>

#include "gemm/skinny/input.hpp"
#include "gpu/ptx/async_copy.cuh"
#include "gpu/ptx/memory.cuh"
#include "gpu/ptx/mma.cuh"
#include "gpu/ptx/warp.cuh"

namespace tilewright::skinny::mma {

/// `length` x `depth` elements in shared memory, in lines that run the way the input's do.
template <Major major, int length, int depth>
struct SwizzledTile {
  static constexpr bool along_k = major == Major::k;
  static constexpr int lines = along_k ? length : depth;
  static constexpr int width = along_k ? depth : length;
  static constexpr int vector = 16 / sizeof(Bits);
  static constexpr int bytes = length * depth * sizeof(Bits);

  /// Vectors trade places within 128 bytes, so that a column of eight lies in eight groups of
  /// banks. Padding would do that too, but splits each copied cache line in two.
  [[nodiscard]] static __device__ std::uint32_t byte_of(unsigned line, unsigned offset) {
    constexpr unsigned places = std::min(width / vector, 8);
    const unsigned twist = line / (8 / places) % places;
    return (line * width + (offset ^ (twist * vector))) * sizeof(Bits);
  }

  /// The warp reads the 16 x 16 block at (`first`, `k`) of the tile at `address`.
  template <ptx::Side side>
  [[nodiscard]] static __device__ ptx::Quarters<side> read(std::uint32_t address, int first,
                                                           int k) {
    const int quarter = ptx::lane_index() / 8;
    const int line = ptx::lane_index() % 8;
    first += ptx::Quarters<side>::first_of(quarter);
    k += ptx::Quarters<side>::k_of(quarter);
    return ptx::load_quarters<side, !along_k>(
        address + (along_k ? byte_of(first + line, k) : byte_of(k + line, first)));
  }
};

/// One thread's share in copying tile after tile along K. It keeps running addresses, since
/// working them out afresh takes more instructions than the rest of a step.
template <class Tile, int threads>
class TileLoader {
 public:
  /// The first tile is at the window's corner.
  explicit __device__ TileLoader(const Window& window) {
    const int line = static_cast<int>(threadIdx.x / vectors_a_line);
    const int offset = static_cast<int>(threadIdx.x % vectors_a_line) * Tile::vector;
    source_ = window.at(line, offset);
    pitch_ = window.pitch;
    destination_ = Tile::byte_of(line, offset);
    lines_left_ = window.rows - line;
    width_left_ = window.width - offset;
  }

  /// Starts copying the next tile. What lies outside the window is not read, and becomes zero.
  __device__ void load(std::uint32_t address) {
    address += destination_;
    if (width_left_ > 0 && width_left_ < Tile::vector) [[unlikely]] {
      load_ragged(address);
    } else {
#pragma unroll
      for (int line = 0; line < Tile::lines; line += lines_a_pass) {
        ptx::copy_async(address + line * line_bytes, source_ + line * pitch_,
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
  /// An asynchronous copy of part of a vector still counts as a read of all of it.
  __device__ void load_ragged(std::uint32_t address) const {
#pragma unroll 1
    for (int line = 0; line < Tile::lines; line += lines_a_pass) {
#pragma unroll 1
      for (int i = 0; i < Tile::vector; ++i) {
        const bool is_inside = line < lines_left_ && i < width_left_;
        ptx::store_shared(address + line * line_bytes + i * sizeof(Bits),
                          is_inside ? source_[line * pitch_ + i] : Bits{0});
      }
    }
  }

  static constexpr int line_bytes = Tile::width * sizeof(Bits);
  static constexpr int vectors_a_line = Tile::width / Tile::vector;
  static constexpr int lines_a_pass = threads / vectors_a_line;
  static_assert(Tile::lines % lines_a_pass == 0 && lines_a_pass % 8 == 0,
                "every pass has the same swizzle");

  const Bits* source_;
  std::int64_t pitch_;
  std::uint32_t destination_;
  int lines_left_, width_left_;
};

}  // namespace tilewright::skinny::mma
