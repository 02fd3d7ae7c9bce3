// From levels to the tensor cores' operand: level x scale x `RowFactors::into_operand`, rounded
// once. Every way here gives the same bits, and each is the cheapest for some type of scale.
//
// Each class has `load(brick)`, which reads a lane's scales from shared memory, and
// `apply(levels, loaded, step, is_lower)` for row g, or the lower row g + 8, of an instruction.
#pragma once

#include <array>
#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/quantized/brick.hpp"
#include "formats/quantized/decoding.hpp"
#include "formats/quantized/levels.cuh"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright::quantized {

/// What a lane knows of its two rows.
struct LaneRows {
  /// `strip` has the scales of the warp's rows. The previous kernel must have ended.
  /// All passes through shuffles, or a persistent kernel would hold what follows from it for good.
  __device__ LaneRows(const Encoding& given, const RowScales* strip, DType dtype,
                      int lane = ptx::opaque(ptx::lane_index()))
      : encoding(given),
        decoding(ptx::uniform(static_cast<int>(decoding_of(given, dtype)))),
        groups(ptx::uniform(int{given.groups})),
        has_zero_points(ptx::uniform(int{given.has_zero_points}) != 0),
        upper(factors_for(strip[lane >> 2], dtype)),
        lower(factors_for(strip[(lane >> 2) + 8], dtype)),
        code_offset(ptx::opaque(lane * 16)),
        scale_offset(ptx::opaque(given.code_bytes() + (lane >> 2) * (given.scale_bytes() >> 3))),
        zero_point_offset(ptx::opaque(given.code_bytes() + given.scale_bytes() +
                                      (lane >> 2) * given.groups * 2)) {}

  [[nodiscard]] __device__ bool is(Decoding which) const {
    return decoding == static_cast<int>(which);
  }

  /// From its scales or zero points of this size to those for a brick's second half.
  [[nodiscard]] __device__ int half_stride(int size) const { return groups == 2 ? 2 * size : 0; }

  [[nodiscard]] __device__ float into_operand(bool is_lower) const {
    return (is_lower ? lower : upper).into_operand;
  }

  /// For accumulator i of a lane's.
  [[nodiscard]] __device__ float into_sums(int i) const {
    return (i % 4 >= 2 ? lower : upper).into_sums;
  }

  const Encoding& encoding;
  int decoding, groups;
  bool has_zero_points;
  RowFactors upper, lower;
  int code_offset, scale_offset, zero_point_offset;  ///< Of its first, in a brick.

  /// `FusedScales` has its scales so much larger than the operand's.
  static constexpr int fused_excess = 10;

 private:
  /// Two decoders for bf16 need a row's scales below a limit, and get there by the headroom for
  /// f16.
  [[nodiscard]] __device__ RowFactors factors_for(RowScales scales, DType dtype) const {
    const RowFactors in_f16 = factors_of(encoding, scales, f16);
    if (is(Decoding::int4_fused) || is(Decoding::int8_fused)) {  // Below 2^4.
      const float shrink = is(Decoding::int4_fused) ? 0x1p-7F : 0x1p-3F;
      const float grow = is(Decoding::int4_fused) ? 0x1p7F : 0x1p3F;
      return {in_f16.into_operand * shrink, in_f16.into_sums * grow * (1 << fused_excess)};
    }
    if (is(Decoding::mxfp4) && dtype == bf16) {  // At most 2, before the shortfall.
      return {fminf(in_f16.into_operand, 0x1p10F) * 0x1p116F, fmaxf(in_f16.into_sums * 0x1p10F, 1)};
    }
    return factors_of(encoding, scales, dtype);
  }
};

/// Both rows' 16-bit scales, for each of a brick's `halves`. Only with 8-bit codes may it have
/// none.
template <DType stored, int code_bits, int halves = 2>
class PairedScales {
 public:
  using Loaded = std::array<Pair<stored>, halves>;

  explicit __device__ PairedScales(const LaneRows& rows)
      : rows_(rows),
        factors_(Pair<stored>::of(rows.into_operand(false), rows.into_operand(true))) {}

  [[nodiscard]] __device__ Loaded load(std::uint32_t brick) const {
    Loaded loaded{};
    for_each_index<halves>([&](int half) {
      loaded[half].bits =
          ptx::load_shared_or<4>(code_bits == 4 || rows_.groups != 0,
                                 brick + rows_.scale_offset + half * rows_.half_stride(2),
                                 Pair<stored>::power_of_two(0).bits);
    });
    return loaded;
  }

 protected:
  [[nodiscard]] __device__ Pair<stored> with_row_factors(Pair<stored> scales) const {
    return scales * factors_;
  }

 private:
  const LaneRows& rows_;
  Pair<stored> factors_;
};

/// They have the operand's own type.
template <DType dtype, int code_bits>
struct NativeScales : PairedScales<dtype, code_bits> {
  using PairedScales<dtype, code_bits>::PairedScales;

  [[nodiscard]] __device__ Pair<dtype> apply(Pair<dtype> levels, const auto& loaded, int step,
                                             bool is_lower) const {
    const Pair<dtype> scales = loaded[step / 2];
    return levels * (dtype == f16 ? this->with_row_factors(scales) : scales).twice(is_lower);
  }
};

/// bf16, for `SubnormalLevels` whose zero point is a power of two. Its product with the scale is
/// then exact, so one multiply-add gives code x scale - zero point x scale, rounded once.
template <int code_bits>
struct FusedScales : PairedScales<bf16, code_bits, 1> {
  using PairedScales<bf16, code_bits, 1>::PairedScales;

  [[nodiscard]] __device__ Pair<bf16> apply(Pair<bf16> levels, const auto& loaded, int /*step*/,
                                            bool is_lower) const {
    constexpr int excess = LaneRows::fused_excess;
    constexpr auto power = [](int exponent) { return Pair<bf16>::power_of_two(exponent).bits; };
    constexpr Pair<bf16> from_subnormal{(power(133 - excess) & 0xFFFF) |
                                        power((code_bits == 4 ? 129 : 133) - excess) << 16};
    constexpr Pair<bf16> minus_zero_point{power(code_bits - 1 - excess) | 0x80008000};
    const Pair<bf16> scales = this->with_row_factors(loaded[0]);
    return fma(levels, (scales * from_subnormal).twice(is_lower),
               (scales * minus_zero_point).twice(is_lower));
  }
};

/// f16 under bf16, as GPTQ and AWQ have them. A scale is the sum of two bf16, the lesser of which
/// has so few bits that a 4-bit level multiplies it exactly.
struct SplitScales : PairedScales<f16, 4> {
  using PairedScales::PairedScales;

  [[nodiscard]] static __device__ Pair<bf16> apply(Pair<bf16> levels, const Loaded& loaded,
                                                   int step, bool is_lower) {
    const Pair<f16> scales = loaded[step / 2];
    const auto head = Pair<bf16>::of(scales.low(), scales.high());
    const auto tail = Pair<bf16>::of(scales.low() - head.low(), scales.high() - head.high());
    return fma(levels, head.twice(is_lower), levels * tail.twice(is_lower));
  }
};

template <DType dtype>
__device__ inline Pair<dtype> scaled_in_f32(Pair<f16> levels, float scale) {
  return Pair<dtype>::of(levels.low() * scale, levels.high() * scale);
}

/// Of any type, or none at all.
template <DType dtype>
class AnyScales {
 public:
  using Loaded = std::array<float, 4>;  ///< For each half, and each row.

  explicit __device__ AnyScales(const LaneRows& rows) : rows_(rows) {}

  [[nodiscard]] __device__ Loaded load(std::uint32_t brick) const {
    Loaded loaded{1, 1, 1, 1};
    const std::uint32_t first = brick + rows_.scale_offset;
    if (rows_.groups != 0) {
      with_constant<f32, bf16, f16>(rows_.encoding.scale_dtype, [&]<class Type>(Type) {
        for_each_index<2>([&](int half) {
          const float2 both =
              load_both<Type::value>(first + half * rows_.half_stride(size_of(Type::value)));
          loaded[2 * half] = both.x;
          loaded[2 * half + 1] = both.y;
        });
      });
    }
    return loaded;
  }

  [[nodiscard]] __device__ Pair<dtype> apply(Pair<f16> levels, const Loaded& loaded, int step,
                                             bool is_lower) const {
    return scaled_in_f32<dtype>(levels,
                                loaded[step / 2 * 2 + is_lower] * rows_.into_operand(is_lower));
  }

 private:
  template <DType stored>
  static __device__ float2 load_both(std::uint32_t address) {
    if constexpr (stored == f32) {
      return ptx::load_shared_pair_if(true, address);
    } else {
      const Pair<stored> both{ptx::load_shared_word(address)};
      return {both.low(), both.high()};
    }
  }

  const LaneRows& rows_;
};

/// One f32 for a whole brick of 8-bit codes, or none.
template <DType dtype>
class BlockScales {
 public:
  using Loaded = float;

  explicit __device__ BlockScales(const LaneRows& rows) : rows_(rows) {}

  [[nodiscard]] __device__ float load(std::uint32_t brick) const {
    constexpr int offset = Encoding::rows * Encoding::cols;
    return __uint_as_float(
        ptx::load_shared_or<4>(rows_.groups != 0, brick + offset, __float_as_uint(1)));
  }

  [[nodiscard]] __device__ Pair<dtype> apply(Pair<f16> levels, float scale, int /*step*/,
                                             bool is_lower) const {
    return scaled_in_f32<dtype>(levels, scale * rows_.into_operand(is_lower));
  }

 private:
  const LaneRows& rows_;
};

/// Of MXFP4. In bf16 they make up the levels' shortfall too, which no scale over 2 could: a row
/// that has one is scaled down. f16 has too little range to spare for that.
template <DType dtype>
class E8m0Scales {
 public:
  using Loaded = std::uint32_t;

  explicit __device__ E8m0Scales(const LaneRows& rows) : rows_(rows) {}

  [[nodiscard]] __device__ Loaded load(std::uint32_t brick) const {
    return ptx::load_shared_word(brick + rows_.scale_offset);
  }

  [[nodiscard]] __device__ Pair<dtype> apply(Pair<dtype> levels, Loaded loaded, int step,
                                             bool is_lower) const {
    // A byte is a bf16's exponent, but for 0, which stands for a subnormal.
    const Pair<bf16> powers =
        larger(Pair<bf16>{ptx::permute(loaded, 0, step < 2 ? 0x4140 : 0x4342) << 7},
               Pair<bf16>{0x00400040});
    const float upper = rows_.into_operand(false);
    const float lower = rows_.into_operand(true);
    if constexpr (dtype == bf16) {
      return levels * (powers * Pair<bf16>::of(upper, lower)).twice(is_lower);
    } else {
      return levels * Pair<f16>::power_of_two(E2m1Levels<f16>::shortfall) *
             Pair<f16>::of(powers.low() * upper, powers.high() * lower).twice(is_lower);
    }
  }

 private:
  const LaneRows& rows_;
};

/// Of NVFP4. Its fixed headroom lets them make up the shortfall, and every product is exact.
template <DType dtype>
class E4m3Scales {
 public:
  using Loaded = std::array<Pair<dtype>, 4>;

  explicit __device__ E4m3Scales(const LaneRows& rows) : offset_(rows.scale_offset) {}

  [[nodiscard]] __device__ Loaded load(std::uint32_t brick) const {
    static_assert(nvfp4_headroom == 0x1p-8F);
    constexpr auto rest = Pair<dtype>::power_of_two(E2m1Levels<dtype>::shortfall - 8);
    Loaded loaded{};
    if constexpr (dtype == f16) {
      const float2 words = ptx::load_shared_pair_if(true, brick + offset_);
      for_each_index<4>([&](int step) {
        loaded[step] =
            ptx::from_e4m3_pair(__float_as_uint(step < 2 ? words.x : words.y), step % 2 == 1) *
            rest;
      });
    } else {
      // That takes five instructions, so the four lanes of a row each convert one step's.
      const std::uint32_t bytes =
          ptx::load_shared_half(brick + offset_ + ptx::lane_index() % 4 * 2);
      const Pair<bf16> own = Pair<bf16>{ptx::permute(bytes, 0, 0x9180) << 4 & 0x87F087F0} *
                             Pair<bf16>::power_of_two(120) * rest;
      for_each_index<4>([&](int step) { loaded[step].bits = __shfl_sync(~0U, own.bits, step, 4); });
    }
    return loaded;
  }

  [[nodiscard]] static __device__ Pair<dtype> apply(Pair<dtype> levels, const Loaded& loaded,
                                                    int step, bool is_lower) {
    return levels * loaded[step].twice(is_lower);
  }

 private:
  int offset_;
};

}  // namespace tilewright::quantized
