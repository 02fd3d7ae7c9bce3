// From a brick in shared memory to a warp's left operands for four instructions. A format is a way
// to read its codes (levels.cuh) and a way to scale them (scales.cuh).
#pragma once

#include <cstdint>

#include "formats/quantized/levels.cuh"
#include "formats/quantized/scales.cuh"
#include "ptx/mma.cuh"

namespace tilewright::quantized {

inline constexpr int steps_a_brick = Encoding::cols / ptx::mma_k;

/// A lane's four words in the `index`-th 512 bytes of a brick.
template <int bits>
__device__ ptx::Fragment<ptx::Side::left> load_codes(const LaneRows& rows, std::uint32_t brick,
                                                     int index) {
  const std::uint32_t address = brick + rows.code_offset + index * 512;
  if (bits == 8) return ptx::ldmatrix<ptx::Side::left, false>(address);
  const float4 words = ptx::load_shared(address);
  return {{__float_as_uint(words.x), __float_as_uint(words.y), __float_as_uint(words.z),
           __float_as_uint(words.w)}};
}

template <class Scales>
inline constexpr bool takes_any_scales = false;
template <DType dtype>
inline constexpr bool takes_any_scales<AnyScales<dtype>> = true;

template <class Levels, class Scales>
class Decoder {
 public:
  /// Its code is long, and few checkpoints need it.
  static constexpr bool is_general = takes_any_scales<Scales>;

  /// A lane's share of a brick.
  struct Loaded {
    std::uint32_t codes[Levels::bits];
    Scales::Loaded scales;
    std::uint32_t zero_points[2];  ///< For each half.
  };

  explicit __device__ Decoder(const LaneRows& rows) : rows_(rows), scales_(rows) {}

  [[nodiscard]] __device__ __forceinline__ Loaded load(std::uint32_t brick) const {
    Loaded loaded{};
    for_each_index<Levels::bits / 4>([&](int index) {
      const auto codes = load_codes<Levels::bits>(rows_, brick, index);
      for_each_index<4>([&](int i) { loaded.codes[4 * index + i] = codes.r[i]; });
    });
    loaded.scales = scales_.load(brick);
    if constexpr (Levels::takes_zero_points) {
      for_each_index<2>([&](int half) {
        loaded.zero_points[half] = ptx::load_shared_or<2>(
            rows_.has_zero_points, brick + rows_.zero_point_offset + half * rows_.half_stride(1),
            0x0101 << (Levels::bits - 1));
      });
    }
    return loaded;
  }

  /// For the `step`-th instruction.
  [[nodiscard]] __device__ __forceinline__ auto decode(const Loaded& loaded, int step) const {
    ptx::Fragment<ptx::Side::left> operand;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto levels = Levels::pair(loaded.codes, loaded.zero_points[step / 2], step, i);
      operand.r[i] = scales_.apply(levels, loaded.scales, step, i % 2 == 1).bits;
    }
    return operand;
  }

  /// For several, from the `first` on.
  template <class Operand, int count>
  __device__ __forceinline__ void decode(const Loaded& loaded, int first,
                                         Operand (&operands)[count]) const {
#pragma unroll
    for (int i = 0; i < count; ++i) operands[i] = decode(loaded, first + i);
  }

 private:
  const LaneRows& rows_;
  Scales scales_;
};

/// Calls `use(decoder)`, which had better be forced inline.
template <DType dtype>
__device__ __forceinline__ void with_decoder(const LaneRows& rows, const auto& use) {
  if constexpr (dtype == bf16) {
    if (rows.is(Decoding::int4_fused))
      return use(Decoder<SubnormalLevels<4>, FusedScales<4>>(rows));
    if (rows.is(Decoding::int4_split)) return use(Decoder<Int4Levels<bf16>, SplitScales>(rows));
  }
  if (rows.is(Decoding::int4_native))
    return use(Decoder<Int4Levels<dtype>, NativeScales<dtype, 4>>(rows));
  if (rows.is(Decoding::fp8)) return use(Decoder<E4m3Levels, BlockScales<dtype>>(rows));
  if (rows.is(Decoding::mxfp4)) return use(Decoder<E2m1Levels<dtype>, E8m0Scales<dtype>>(rows));
  if (rows.is(Decoding::nvfp4)) return use(Decoder<E2m1Levels<dtype>, E4m3Scales<dtype>>(rows));
  if (rows.is(Decoding::int4_any)) return use(Decoder<Int4Levels<f16>, AnyScales<dtype>>(rows));
  if (rows.is(Decoding::int8_any)) return use(Decoder<Int8Levels, AnyScales<dtype>>(rows));
  if constexpr (dtype == bf16) {
    use(Decoder<SubnormalLevels<8>, FusedScales<8>>(rows));
  } else {
    use(Decoder<Int8Levels, NativeScales<f16, 8>>(rows));
  }
}

/// The last step of a mainloop.
template <int n>
__device__ void apply_row_factors(const LaneRows& rows, ptx::Accumulators<f32, n>& accumulators) {
  for_each_index<n / 2>([&](int i) {
    std::uint32_t& word = accumulators.words[i];
    word = __float_as_uint(__uint_as_float(word) * rows.into_sums(i));
  });
}

}  // namespace tilewright::quantized
