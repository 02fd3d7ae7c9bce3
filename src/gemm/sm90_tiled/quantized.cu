// The wgmma kernel's mainloops for a quantised weight, and the instances that have them.
#include "formats/quantized/tokens.hpp"
#include "gemm/mainloop/decoding_mma.cuh"
#include "gemm/sm90_tiled/kernel.cuh"

namespace tilewright::sm90_tiled {

using DenseTile = ptx::SharedTile<Major::k, slab_bytes>;

/// Its instructions are long, so it can afford to branch on the encoding for each two. With a loop
/// for each encoding, ptxas would set aside the registers of every loop's last operands for good.
template <DType dtype, int n>
__device__ __forceinline__ void decode_and_multiply(Subtiles<1, n>& result, const auto& block,
                                                    const quantized::LaneRows& rows, Stage& stage,
                                                    int steps, int warp) {
  // The first step overwrites them. Left undefined, they too would hold registers for good.
  ptx::Accumulators<f32, n> accumulators;
  for_each_index<n / 2>([&](int i) { accumulators.words[i] = __float_as_uint(result.values[i]); });
  const int strip = warp * rows.encoding.bytes();
  const auto decode = [&](int first, auto& operands) TILEWRIGHT_INLINE {
    quantized::with_decoder<dtype>(rows, [&](const auto& decoder) TILEWRIGHT_INLINE {
      decoder.decode(decoder.load(stage.data() + strip), first, operands);
    });
  };
  ptx::Barrier previous = stage.empty();
  int step = 0;
#pragma unroll 1
  do {
    stage.wait_until_full();
    add_brick<dtype, 2>(accumulators, decode,
                        DenseTile(stage.data() + block.params.layout.b_offset),
                        /*adds=*/step > 0, [&] {
                          if (step > 0) block.release(previous);
                        });
    previous = stage.empty();
    stage.advance();
  } while (++step < steps);
  ptx::wgmma_finish(accumulators);
  block.release(previous);
  for_each_index<n / 2>([&](int i) { result.values[i] = __uint_as_float(accumulators.words[i]); });
}

/// The codes themselves times tokens in fp8. A step is one block of K, so both scales are applied
/// as its sums are promoted. The tokens' come straight from L1, while the tensor cores work.
template <int n>
__device__ __forceinline__ void multiply_codes(Subtiles<1, n>& result, const auto& block,
                                               const quantized::LaneRows& rows, Stage& stage,
                                               const Work& work, int warp) {
  static_assert(slab_k(e4m3) == scale_block && quantized::TokenScales::granule % n == 0);
  constexpr int width = n > 128 ? n / 2 : n;
  const auto& params = block.params;
  const int brick_bytes = params.codebook.encoding.bytes();
  const quantized::TokenScales& layout = params.token_scale_layout;
  const float* token_scales =
      params.token_scales + (params.tokens_are_batched ? work.place.batch * layout.size() : 0) +
      work.first_step * layout.pitch + work.place.col + ptx::lane_index() % 4 * 4;
  result.values = {};
  ptx::Accumulators<f32, width> recent = {};
#pragma unroll 1
  for (int step = 0; step < work.steps; ++step, stage.advance(), token_scales += layout.pitch) {
    if (step + 1 < work.steps && ptx::lane_index() < n / 32)
      ptx::prefetch_to_l1(token_scales + layout.pitch + ptx::lane_index() * 32);
    stage.wait_until_full();
    const std::uint32_t strip = stage.data() + warp * 2 * brick_bytes;
    ptx::Fragment<ptx::Side::left> codes[4];
    for_each_index<4>(
        [&](int i) { codes[i] = quantized::load_codes(rows, strip + i / 2 * brick_bytes, i % 2); });
    const float weight_scale = quantized::BlockScales<f16>(rows).load(strip);
#pragma unroll
    for (int col = 0; col < n; col += width) {
      const DenseTile tokens(stage.data() + params.layout.b_offset + col * slab_bytes);
      ptx::wgmma_fence();
      for_each_index<4>(
          [&](int i) { ptx::wgmma<e4m3>(recent, codes[i], tokens.at_k(i * ptx::wgmma_k), i > 0); });
      ptx::wgmma_commit();
      float scales[width / 4];
      for_each_index<width / quantized::token_run>([&](int run) {
        std::uint32_t words[4] = {};
        ptx::load_global_if(true, token_scales + col + run * quantized::token_run, words);
        for_each_index<4>(
            [&](int i) { scales[4 * run + i] = __uint_as_float(words[i]) * weight_scale; });
      });
      ptx::wgmma_finish(recent);
      if (col + width == n) block.release(stage.empty());
      for_each_index<width / 2>([&](int i) {
        float& sum = result.values[col / 2 + i];
        sum = fmaf(__uint_as_float(recent.words[i]), scales[i / 4 * 2 + i % 2], sum);
      });
    }
  }
}

template <DType stored, int n>
__device__ __forceinline__ void decoding_mainloop(Subtiles<1, n>& result, const auto& block,
                                                  Stage& stage, const Work& work, int warp,
                                                  bool is_inside) {
  const auto& params = block.params;
  const quantized::LaneRows rows(
      params.codebook.encoding,
      params.codebook.rows + (is_inside ? work.place.row + warp * strip_rows : 0), params.dtype);
  if constexpr (stored == e4m3) {
    multiply_codes(result, block, rows, stage, work, warp);
    for_each_index<n / 2>([&](int i) { result.values[i] *= rows.into_operand(i % 4 >= 2); });
  } else {
    with_constant<bf16, f16>(params.dtype, [&]<class Type>(Type) TILEWRIGHT_INLINE {
      decode_and_multiply<Type::value>(result, block, rows, stage, work.steps, warp);
    });
    for_each_index<n / 2>([&](int i) { result.values[i] *= rows.into_sums(i); });
  }
}

template <class Scheduler>
runtime::Kernel<Params<Scheduler>> decoding_kernel_for(DType dtype, Tile tile) {
  return with_constant<e4m3, f16>(dtype, [&]<class Stored>(Stored) {
    return instance_for<Scheduler, Quantized, Stored::value>(tile);
  });
}

template runtime::Kernel<Params<TileScheduler>> decoding_kernel_for(DType, Tile);

}  // namespace tilewright::sm90_tiled
