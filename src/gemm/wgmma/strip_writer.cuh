#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "gemm/dispatch.hpp"
#include "gemm/wgmma/params.hpp"
#include "gpu/ptx/convert.cuh"
#include "gpu/ptx/memory.cuh"
#include "gpu/ptx/tma.cuh"
#include "gpu/ptx/warp.cuh"

namespace tilewright::wgmma {

/// The common epilogue, at full speed: a warp scales its strip, adds a bias, and leaves it in its
/// own buffers for TMA to store while the next tile is multiplied. `stores_by_tma` says when.
template <int n, bool takes_scales>
class StripWriter {
 public:
  static_assert(n >= panel);

  __device__ StripWriter(const Params& params, std::uint32_t buffers)
      : params_(params), buffers_(buffers) {}

  /// Starts loading the strip's terms, which arrive during the main loop. Lanes take columns in
  /// turn.
  __device__ void expect(TilePlace place) {
    const Epilogue& e = params_.epilogue;
    const auto col_of = [&](int i) {
      return min(place.col + i * ptx::warp_size + ptx::lane_index(), static_cast<int>(e.n) - 1);
    };
    if (e.bias.data != nullptr) {
#pragma unroll
      for (int i = 0; i < rounds; ++i) {
        bias_[i] = load_bits(e.bias.data, e.bias.dtype, e.bias.index(0, 0, col_of(i)));
      }
    }
    if constexpr (takes_scales) {
#pragma unroll
      for (int i = 0; i < rounds; ++i) col_scales_[i] = Epilogue::scale(e.scale_b, 0, col_of(i));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = min(place.row + ptx::lane_index() / 4 + 8 * i, static_cast<int>(e.m) - 1);
        row_scales_[i] = Epilogue::scale(e.scale_a, row, 0);
      }
    }
  }

  __device__ void write(TilePlace place, const auto& sums) {
#pragma unroll
    for (int start = 0; start < n; start += panel) {
      // A last, partial panel steps back, and stores some columns twice.
      const int col = std::min(start, n - panel);
      float4 values[panel_fragments];
      finish(sums, col / 8, values);

      const std::uint32_t buffer = next_buffer();
      with_constant<f16, bf16>(params_.epilogue.d.dtype,
                               [&]<class Type>(Type) { stage<Type::value>(values, buffer); });
      ptx::publish_to_tma();
      __syncwarp();
      if (ptx::elect_one()) {
        ptx::store_box(params_.d_map, {place.col + col, place.row, place.batch}, buffer);
        ptx::commit_stores();
      }
    }
  }

 private:
  static constexpr int rounds = ceil_div(n, ptx::warp_size);
  static constexpr int panel_fragments = panel / 8;

  /// This lane's two columns of a fragment, from the round that holds them.
  static __device__ float2 pair_of(int fragment, float round) {
    const int lane = fragment % 4 * 8 + ptx::lane_index() % 4 * 2;
    return {__shfl_sync(~0U, round, lane), __shfl_sync(~0U, round, lane + 1)};
  }

  __device__ void finish(const auto& sums, int first, float4 (&values)[panel_fragments]) const {
    const Epilogue& e = params_.epilogue;
    const auto finish_all = [&](auto bias_of) {
#pragma unroll
      for (int i = 0; i < panel_fragments; ++i) {
        float4 factor{e.alpha, e.alpha, e.alpha, e.alpha};
        if constexpr (takes_scales) {
          const float top = row_scales_[0];
          const float bottom = row_scales_[1];
          const float2 scale = pair_of(first + i, col_scales_[(first + i) / 4]);
          factor = {e.alpha * (top * scale.x), e.alpha * (top * scale.y),
                    e.alpha * (bottom * scale.x), e.alpha * (bottom * scale.y)};
        }
        const float4 sum = sums.fragment(first + i);
        const float2 bias = bias_of(first + i);
        values[i] = {fmaf(factor.x, sum.x, bias.x), fmaf(factor.y, sum.y, bias.y),
                     fmaf(factor.z, sum.z, bias.x), fmaf(factor.w, sum.w, bias.y)};
      }
    };
    if (e.bias.data == nullptr) {
      finish_all([](int) { return float2{Epilogue::nothing, Epilogue::nothing}; });
    } else {
      finish_all([&](int i) { return pair_of(i, from_bits(bias_[i / 4], e.bias.dtype)); });
    }
  }

  /// Waits until TMA has read what the oldest buffer held.
  __device__ std::uint32_t next_buffer() {
    ptx::wait_until_stores_have_read<buffers_a_warp - 1>();
    __syncwarp();
    return buffers_ + stores_++ % buffers_a_warp * buffer_bytes;
  }

  /// In swizzled lines, as TMA reads them.
  template <DType dtype>
  static __device__ void stage(const float4 (&values)[panel_fragments], std::uint32_t buffer) {
    const int row = ptx::lane_index() % strip_m;
#pragma unroll
    for (int i = 0; i < panel_fragments; i += 2) {
      const int vector = (i + ptx::lane_index() / strip_m) ^ (row % 8);
      const float4& left = values[i];
      const float4& right = values[i + 1];
      ptx::store_quarters(buffer + row * line_bytes + vector * 16,
                          {ptx::pack<dtype>(left.x, left.y), ptx::pack<dtype>(left.z, left.w),
                           ptx::pack<dtype>(right.x, right.y), ptx::pack<dtype>(right.z, right.w)});
    }
  }

  const Params& params_;
  std::uint32_t buffers_;
  unsigned stores_ = 0;
  std::uint32_t bias_[rounds] = {};  ///< Converting these on arrival would stall the warp.
  float col_scales_[rounds] = {};
  float row_scales_[2] = {};
};

}  // namespace tilewright::wgmma
