// The fastest store for large tiles (sm_90). A warp finishes its strip a box at a time, and leaves
// each in a buffer for TMA to store while the next tile is multiplied.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/dispatch.hpp"
#include "gemm/epilogue/prefetched_terms.cuh"
#include "gemm/epilogue/tma_store.hpp"
#include "ptx/accumulators.cuh"
#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// A transposed strip covers only a quarter of a line of D, so there a warpgroup shares its boxes,
/// and all of its warps must take part.
template <int n, bool takes_scales, bool transposed>
class TmaStore {
 public:
  __device__ TmaStore(const Epilogue& epilogue, const CUtensorMap& map, std::uint32_t buffers,
                      int warp)
      : epilogue_(epilogue),
        map_(map),
        buffers_(buffers + warp / sharers * tma_store::buffers_a_warp * box_bytes),
        warp_(warp) {}

  /// Call it before the mainloop.
  __device__ void prefetch(TilePlace place) { terms_.load(epilogue_, place.row, place.col); }

  __device__ void store(TilePlace place, const ptx::Accumulators<f32, n>& accumulators) {
    if (epilogue_.activation == Activation::none) {
#pragma unroll
      for (int box = 0; box < boxes; ++box) store_box(combine(accumulators, box), place, box);
      return;
    }
#pragma unroll 1
    for (int box = 0; box < boxes; ++box) {
      Box values;
      with_index<boxes>(box, [&]<class I>(I) { values = combine(accumulators, I::value); });
      // A call would cost a short K a tenth of its time.
      store_box(activate_in_line(epilogue_.activation, values), place, box);
    }
  }

 private:
  static constexpr int sharers = transposed ? 4 : 1;
  static constexpr int box_n = tma_store::box_width(transposed);
  static constexpr int box_bytes = sharers * tma_store::buffer_bytes(transposed);
  static constexpr int box_fragments = box_n / 8;
  static constexpr int boxes = ceil_div(n, box_n);
  static_assert(tma_store::buffers_a_warp == 2);

  using Box = Values<4 * box_fragments>;
  using Terms = PrefetchedTerms<n, takes_scales, transposed>;

  /// A last, partial box steps back, and stores some columns twice.
  static constexpr int col_of(int box) { return std::min(box * box_n, n - box_n); }

  [[nodiscard]] __device__ Box combine(const ptx::Accumulators<f32, n>& accumulators,
                                       int box) const {
    const int first = col_of(box) / 8;
    Box values;
#pragma unroll
    for (int i = 0; i < 4 * box_fragments; ++i) {
      values[i] = __uint_as_float(accumulators.words[4 * first + i]);
    }
    // A bias that varies along the strip takes shuffles.
    if (!transposed && epilogue_.terms[Term::bias].data == nullptr) {
      return epilogue_.combine(
          values, typename Terms::template At<box_fragments, false>{terms_, epilogue_, first});
    }
    return epilogue_.combine(values,
                             typename Terms::template At<box_fragments>{terms_, epilogue_, first});
  }

  __device__ void store_box(const Box& values, TilePlace place, int box) {
    const int col = place.col + col_of(box);
    const std::uint32_t buffer = buffers_ + stores_++ % tma_store::buffers_a_warp * box_bytes;
    if constexpr (!transposed) {
      ptx::tma_store_wait<tma_store::buffers_a_warp - 1>();
      __syncwarp();
    }
    with_constant<f16, bf16>(epilogue_.d.dtype,
                             [&]<class Type>(Type) { stage<Type::value>(values, buffer); });
    ptx::fence_async_proxy();
    if constexpr (transposed) {
      // One barrier says both that this buffer is full and that the other is free.
      ptx::tma_store_wait<0>();
      ptx::sync_warpgroup(warp_ / 4);
    } else {
      __syncwarp();
    }
    if (warp_ % sharers == 0 && ptx::elect_one()) {
      ptx::tma_store(
          map_, {transposed ? place.row : col, transposed ? col : place.row, place.batch}, buffer);
      ptx::tma_store_commit();
    }
  }

  /// In swizzled lines, as TMA reads them.
  template <DType dtype>
  __device__ void stage(const Box& values, std::uint32_t buffer) const {
    const int lane = ptx::lane_index();
    const auto address_of = [&](int line, int vector) {
      return buffer + line * slab_bytes + (vector ^ (lane % 8)) * 16;
    };
#pragma unroll
    for (int i = 0; i < box_fragments; i += 2) {
      const auto pair = [&](int j) {
        return ptx::pack<dtype>(values[4 * i + j], values[4 * i + j + 1]);
      };
      const uint4 matrices{pair(0), pair(2), pair(4), pair(6)};
      if constexpr (transposed) {
        ptx::stmatrix_transposed(
            address_of((i + lane / 16) * 8 + lane % 8, warp_ % 4 * 2 + lane / 8 % 2), matrices);
      } else {
        ptx::stmatrix(address_of(lane % strip_rows, i + lane / strip_rows), matrices);
      }
    }
  }

  const Epilogue& epilogue_;
  const CUtensorMap& map_;
  std::uint32_t buffers_;
  int warp_;
  unsigned stores_ = 0;
  Terms terms_;
};

}  // namespace tilewright
