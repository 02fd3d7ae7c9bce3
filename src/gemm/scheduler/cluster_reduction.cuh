// Split-K of a large tile within a cluster (sm_90). When every block is done with its pipeline
// stages, they become its reduction buffer, and each subtile's partial sums go to the subtile's
// owner.
#pragma once

#include <cstdint>

#include "core/element.hpp"
#include "gemm/epilogue/subtiles.hpp"
#include "gemm/scheduler/deal.hpp"
#include "ptx/cluster.cuh"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// `stages_free` hears from each consumer thread of its own block, and each warp of the others.
[[nodiscard]] __device__ inline int reduction_arrivals(int warps, int split) {
  return warps * (ptx::warp_size + split - 1);
}

/// A consumer warp's part in it.
template <int subtiles>
class ClusterReduction {
 public:
  struct Barriers {
    ptx::Barrier stages_free;
    ptx::Barrier landed;  ///< This warp's own.
  };

  /// `warp` counts down the tile. The split's blocks lie `spacing` ranks apart.
  __device__ ClusterReduction(const Divisor& split, int spacing, int warp, std::uint32_t stages)
      : split_(split.value()),
        spacing_(spacing),
        part_(ptx::rank_in_cluster() >> (spacing - 1)),
        deal_(warp / 4, subtiles, part_, split),
        buffer_(stages + warp % 4 * strip_bytes + ptx::lane_index() * sizeof(float4)) {}

  [[nodiscard]] __device__ SubtileWalk::Share share() const { return {deal_.first_owned, split_}; }

  /// Sends `subtile_at(i)` for each i, and returns when this warp has all the parts of its own.
  __device__ void exchange(Barriers barriers, auto subtile_at) const {
    const int first_rank = ptx::rank_in_cluster() & (spacing_ - 1);
    const int lane = ptx::lane_index();
    if (lane == 0) barriers.landed.arrive_expecting(deal_.owned * (split_ - 1) * strip_bytes);
    __syncwarp();
    if (lane < split_ && lane != part_)
      ptx::arrive_in_block(first_rank + lane * spacing_, barriers.stages_free);
    barriers.stages_free.arrive();
    barriers.stages_free.wait(0);

    int owner = deal_.first_owner;
    std::uint32_t slot = buffer_ + deal_.first_outgoing_slot * subtile_bytes;
#pragma unroll
    for (int i = 0; i < subtiles; ++i) {
      const Subtile subtile = subtile_at(i);
#pragma unroll
      for (int j = 0; j < fragments; ++j) {
        const float4 four{subtile[4 * j], subtile[4 * j + 1], subtile[4 * j + 2],
                          subtile[4 * j + 3]};
        ptx::send_if(owner != part_, first_rank + owner * spacing_, slot + j * fragment_bytes, four,
                     barriers.landed);
        if (owner == part_) ptx::store_shared(slot + j * fragment_bytes, four);
      }
      if (++owner == split_) {
        owner = 0;
        slot += split_ * subtile_bytes;
      }
    }
    barriers.landed.wait(0);
  }

  /// Of a subtile in its share.
  [[nodiscard]] __device__ Subtile total(int index, DType accumulate) const {
    std::uint32_t slot =
        buffer_ + (deal_.first_incoming_slot + index - deal_.first_owned) * subtile_bytes;
    const auto part = [&] {
      Subtile subtile;
#pragma unroll
      for (int j = 0; j < fragments; ++j) {
        const float4 four = ptx::load_shared(slot + j * fragment_bytes);
        subtile[4 * j] = four.x;
        subtile[4 * j + 1] = four.y;
        subtile[4 * j + 2] = four.z;
        subtile[4 * j + 3] = four.w;
      }
      slot += subtile_bytes;
      return subtile;
    };
    Subtile sum = part();
#pragma unroll 1
    for (int i = 1; i < split_; ++i) {
      const Subtile next = part();
      with_constant<f32, f16>(accumulate, [&]<class Type>(Type) {
        for_each_index<4 * fragments>(
            [&](int j) { sum[j] = add_partials(sum[j], next[j], Type::value); });
      });
    }
    return sum;
  }

 private:
  static constexpr int fragments = subtile_n / 8;
  static constexpr int fragment_bytes = ptx::warp_size * sizeof(float4);
  static constexpr int strip_bytes = fragments * fragment_bytes;

  int split_, spacing_, part_;
  Deal deal_;
  std::uint32_t buffer_;
};

}  // namespace tilewright
