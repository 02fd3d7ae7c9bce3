#include "bench/gemm/codes.hpp"

#include <cstddef>
#include <numeric>

#include "api/internal.hpp"
#include "bench/timing/loop.cuh"

namespace tilewright::cli {
namespace {

enum Seed : std::uint8_t { code_seed = 5, scale_seed, zero_point_seed, input_seed };

constexpr float largest_e4m3 = 448;

constexpr std::int64_t group_cols(const quantized::Shape& shape) {
  const Quantization format = shape.scheme.format;
  if (format == Quantization::fp8_block) return scale_block;
  if (format == Quantization::mxfp4) return 32;
  if (format == Quantization::nvfp4) return 16;
  return shape.scheme.group_size > 0 ? shape.scheme.group_size : shape.cols;
}

constexpr std::int64_t padded(std::int64_t groups) { return round_up(groups, 4); }

// The standard deviation of a code's value, so that a group's largest about fills the range.
constexpr float deviation_of(Quantization format) {
  if (format == Quantization::int4) return 2.5F;
  if (format == Quantization::int8) return 32;
  return is_fp8(format) ? 128 : 2;
}

// Half, one or two.
__host__ __device__ float power_of_two(std::uint64_t bits) {
  return static_cast<float>(1U << (bits % 3)) / 2;
}

__host__ __device__ std::uint8_t to_e2m1(float value) {
  const float size = fabsf(value);
  const float code = size < 2 ? 2 * size : fminf(size + 2, fminf((size / 2) + 4, 7));
  return static_cast<std::uint8_t>(rintf(code) + (value < 0 ? 8.0F : 0.0F));
}

struct WeightFill {
  quantized::Shape shape;
  std::int64_t groups_in_row;
  bool has_round_scales;
  std::int64_t shuffle;  ///< Coprime to K.
  std::uint8_t* codes;
  void* scales;
  float* padded_scales;
  std::uint8_t* zero_points;
  float* global_scales;
  std::int32_t* groups;

  [[nodiscard]] constexpr std::int64_t size() const { return shape.rows * shape.cols; }

  // The weight has an element for each item of every other array.
  __host__ __device__ void operator()(std::int64_t i) const {
    const Quantization format = shape.scheme.format;
    const std::int64_t rows =
        format == Quantization::fp8_block ? ceil_div(shape.rows, scale_block) : shape.rows;
    codes[i] = code(deviation_of(format) * normal(code_seed, i));
    if (i < rows * groups_in_row) fill_group(i);
    if (global_scales != nullptr && i < shape.rows) global_scales[i] = 0x1p-6F;
    if (groups != nullptr && i < shape.cols) {
      groups[i] = static_cast<std::int32_t>(i * shuffle % shape.cols / group_cols(shape));
    }
  }

  [[nodiscard]] constexpr int middle() const { return 1 << (code_bits(shape.scheme.format) - 1); }

  [[nodiscard]] __host__ __device__ std::uint8_t code(float value) const {
    if (is_fp8(shape.scheme.format)) return __nv_fp8_e4m3(value).__x;
    if (!is_integer(shape.scheme.format)) return to_e2m1(value);
    const auto half = static_cast<float>(middle());
    return static_cast<std::uint8_t>(fminf(fmaxf(rintf(value) + half, 0), (2 * half) - 1));
  }

  __host__ __device__ void fill_group(std::int64_t i) const {
    const Quantization format = shape.scheme.format;
    const std::uint64_t bits = random_bits(scale_seed, i);
    const float factor =
        has_round_scales ? power_of_two(bits) : 0.5F + (static_cast<float>(bits >> 40U) * 0x1p-24F);
    const float scale = factor / deviation_of(format);
    if (format == Quantization::mxfp4) {
      static_cast<std::uint8_t*>(scales)[i] = static_cast<std::uint8_t>(125 + (bits % 3));
    } else if (format == Quantization::nvfp4) {
      store_element(scales, e4m3, i, 0x1p6F * scale);
    } else {
      store_element(scales, is_fp8(format) ? f32 : shape.scheme.scale_dtype, i, scale);
    }
    if (padded_scales != nullptr) {
      padded_scales[(i / groups_in_row * padded(groups_in_row)) + (i % groups_in_row)] = scale;
    }
    if (zero_points != nullptr) {
      zero_points[i] =
          static_cast<std::uint8_t>(middle() - 2 + (random_bits(zero_point_seed, i) % 4));
    }
  }
};

struct InputFill {
  Matrix x;
  std::int64_t group;
  float sign;
  std::uint8_t* codes;
  float* scales;

  [[nodiscard]] constexpr std::int64_t size() const { return x.rows * x.cols; }

  __host__ __device__ void operator()(std::int64_t i) const {
    constexpr float deviation = deviation_of(Quantization::fp8);
    const std::int64_t row = i / x.cols;
    const std::int64_t col = i % x.cols;
    const std::int64_t index = (col / group * x.rows) + row;
    const float scale = power_of_two(random_bits(input_seed, size() + index)) / deviation;
    float level = sign * deviation * normal(input_seed, i);
    if (col % group == 0) {  // The group's largest magnitude gives its scale.
      level = copysignf(largest_e4m3, level);
      scales[index] = scale;
    }
    const __nv_fp8_e4m3 code(level);
    codes[i] = code.__x;
    store_element(const_cast<void*>(x.data), x.dtype, (row * x.row_stride) + (col * x.col_stride),
                  static_cast<float>(code) * scale);
  }
};

Buffer array(Allocator& memory, bool is_wanted, std::int64_t bytes) {
  return memory.take(is_wanted ? static_cast<std::size_t>(bytes) : 0);
}

}  // namespace

std::int64_t RandomCodes::Sizes::groups() const {
  return ceil_div(weight.cols, group_cols(weight));
}

double RandomCodes::Sizes::bytes() const {
  constexpr double most_group_bytes = 9;
  return static_cast<double>(weight.rows + tokens) *
         ((static_cast<double>(weight.cols) * copies) +
          (static_cast<double>(groups()) * most_group_bytes));
}

RandomCodes::RandomCodes(const Sizes& sizes, Allocator& memory)
    : sizes_(sizes), device_(memory.device()) {
  const auto& [weight, tokens, copies] = sizes;
  const quantized::Scheme& scheme = weight.scheme;
  const std::int64_t groups = sizes.groups();
  codes_ = {memory, static_cast<std::size_t>(weight.rows * weight.cols), copies};
  scales_ = array(memory, true, 4 * weight.rows * groups);
  padded_scales_ = array(memory, scheme.format == Quantization::fp8_block,
                         4 * ceil_div(weight.rows, scale_block) * padded(groups));
  zero_points_ = array(memory, scheme.has_zero_points, weight.rows * groups);
  global_scales_ = array(memory, scheme.format == Quantization::nvfp4, 4 * weight.rows);
  groups_ = array(memory, scheme.is_reordered, 4 * weight.cols);
  input_codes_ = {memory, static_cast<std::size_t>(tokens * weight.cols), copies};
  input_scales_ = array(memory, true, 4 * tokens * groups);
}

quantized::Codes RandomCodes::draw_weight() const {
  std::int64_t shuffle = (sizes_.weight.cols * 5 / 8) + 1;
  while (std::gcd(shuffle, sizes_.weight.cols) > 1) ++shuffle;
  padded_scales_.fill(0);
  const WeightFill fill{.shape = sizes_.weight,
                        .groups_in_row = sizes_.groups(),
                        .has_round_scales = sizes_.tokens > 0,
                        .shuffle = shuffle,
                        .codes = codes_.buffer(0).as<std::uint8_t>(),
                        .scales = scales_.data(),
                        .padded_scales = padded_scales_.as<float>(),
                        .zero_points = zero_points_.as<std::uint8_t>(),
                        .global_scales = global_scales_.as<float>(),
                        .groups = groups_.as<std::int32_t>()};
  run_loop(device_, fill);
  return {.shape = fill.shape,
          .codes = fill.codes,
          .scales = fill.scales,
          .zero_points = fill.zero_points,
          .global_scales = fill.global_scales,
          .groups = fill.groups,
          .group_count = fill.groups != nullptr ? fill.groups_in_row : 0,
          .device = device_};
}

void RandomCodes::draw_input(const Matrix& x, int copy, float sign) const {
  run_loop(device_, InputFill{x, group_cols(sizes_.weight), sign,
                              input_codes_.buffer(copy % sizes_.copies).as<std::uint8_t>(),
                              input_scales_.as<float>()});
}

void RandomCodes::replicate(int period) const {
  codes_.copy_first();
  input_codes_.copy_first(period);
}

}  // namespace tilewright::cli
