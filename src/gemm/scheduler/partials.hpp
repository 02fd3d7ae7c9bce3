// The partial sums of the tiles that a `TileScheduler` shares, and the kernel that adds them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "gemm/scheduler/tile_scheduler.hpp"
#include "runtime/entry_point.hpp"

namespace tilewright {

/// The workspace. A slot holds a tile as the tensor cores do (`ptx::Accumulators`): strips of 16
/// rows, each a row of fragments, each a float4 for every lane. A warp thus moves 512 bytes at a
/// time.
class Partials {
 public:
  Partials(std::byte* workspace, const TileScheduler& scheduler)
      : data_(reinterpret_cast<float4*>(workspace)),
        strip_size_(scheduler.tile_n() * 4),
        slot_size_(scheduler.tile_m() / 16 * strip_size_) {}

  /// The first lane's part of the fragment at this row and column of the tile. The fragments to
  /// its right follow it.
  [[nodiscard]] constexpr float4* fragment(int slot, int row, int col) const {
    return data_ + (slot * slot_size_ + row / 16 * strip_size_ + col * 4);
  }

#ifdef __CUDACC__
  /// A warp stores 16 rows by `n` columns at this row and column of the tile, from
  /// `fragment_at(i)`.
  template <int n>
  __device__ void store(int slot, int row, int col, auto fragment_at) const {
    float4* first = fragment(slot, row, col) + threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < n / 8; ++i) first[i * 32] = fragment_at(i);
  }
#endif

  [[nodiscard]] constexpr int slot_size() const { return slot_size_; }

 private:
  float4* data_;
  int strip_size_, slot_size_;
};

/// Launches the kernel that finishes the shared tiles, if there are any. A tile must be a
/// multiple of 64 rows by 32 columns. Its patches that lie wholly outside D need not be written.
void finish_shared_tiles(const TileScheduler& scheduler, const Product& product,
                         const LaunchContext& context);

[[nodiscard]] EntryPoint partials_entry_point();

}  // namespace tilewright
