// A lane's share of a row: loading it, adding it to the lane's sums, and storing those.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/chunk.hpp"
#include "core/element.hpp"
#include "embedding/access.hpp"
#include "embedding/job.hpp"
#include "embedding/words.cuh"

namespace tilewright::embedding {

template <DType dtype>
using Bits = std::conditional_t<dtype == f32, std::uint32_t, std::uint16_t>;

template <DType dtype>
[[nodiscard]] __device__ float float_of(std::uint32_t bits) {
  if constexpr (dtype == f16) return __half2float(__half_raw{static_cast<std::uint16_t>(bits)});
  return __uint_as_float(dtype == bf16 ? bits << 16 : bits);
}

template <DType dtype>
[[nodiscard]] __device__ std::uint32_t bits_of(float value) {
  if constexpr (dtype == f16) return __half_as_ushort(__float2half_rn(value));
  if constexpr (dtype == bf16) return __bfloat16_as_ushort(__float2bfloat16_rn(value));
  return __float_as_uint(value);
}

/// Two 16-bit values in a word.
template <DType dtype>
[[nodiscard]] __device__ std::uint32_t pair_of(float low, float high) {
#if __CUDA_ARCH__ >= 800
  if constexpr (dtype == f16) {
    return std::bit_cast<std::uint32_t>(static_cast<__half2_raw>(__floats2half2_rn(low, high)));
  } else {
    return std::bit_cast<std::uint32_t>(
        static_cast<__nv_bfloat162_raw>(__floats2bfloat162_rn(low, high)));
  }
#else
  return bits_of<dtype>(low) | bits_of<dtype>(high) << 16;
#endif
}

/// Calls `use` with the type as a constant, so that no branch parts one access from the next.
__device__ void with_type(DType dtype, const auto& use) {
  if (dtype == f32) return use(std::integral_constant<DType, f32>());
  if (dtype == f16) return use(std::integral_constant<DType, f16>());
  use(std::integral_constant<DType, bf16>());
}

/// Calls `use` with one of the first `end` accesses as a template argument.
template <std::size_t end, std::size_t first = 0>
__device__ __forceinline__ void with_access(int choice, const auto& use) {
  if constexpr (constexpr std::size_t middle = (first + end) / 2; middle == first) {
    use.template operator()<accesses[first]>();
  } else if (choice < int{middle}) {
    with_access<middle, first>(choice, use);
  } else {
    with_access<end, middle>(choice, use);
  }
}

/// The bits as they were loaded, so that nothing waits for a load until they are added. Zeros add
/// nothing.
template <Access access>
struct Share {
  Words<ceil_div(access.load_bytes(), 4)> loads[access.steps];
  Words<access.dtype == f32 ? 2 : 1> scaling;  ///< The scale and bias of a quantised row.
};

/// Loads one lane's share of any row. Its steps lie as far apart as all the lanes reach, so each
/// coalesces.
template <Access access>
class Reader {
 public:
  __device__ Reader(const Source& source, int lane)
      : items_(source.items + lane * load_bytes),
        stride_(source.stride),
        step_bytes_(source.lanes.value() * load_bytes),
        bytes_left_(source.bytes - lane * load_bytes),
        scale_at_(source.scale_at - lane * load_bytes) {}

  /// Zeros, unless the row is `wanted`.
  [[nodiscard]] __device__ Share<access> load_if(bool wanted, std::uint32_t row) const {
    const std::byte* items = row_address(items_, row, stride_);
    Share<access> share{};
    for_each_index<access.steps>([&](int step) {
      const int skipped = step * step_bytes_;
      const bool is_inside = step == 0 || skipped < bytes_left_;
      share.loads[step] =
          embedding::load_if<load_bytes, access.evicts_first>(wanted && is_inside, items + skipped);
    });
    if constexpr (access.is_quantized()) {
      // They are aligned as the items are.
      constexpr int bytes = std::min<int>(load_bytes, sizeof(share.scaling));
      for_each_index<sizeof(share.scaling) / bytes>([&](int i) {
        const auto part = embedding::load_if<bytes>(wanted, items + scale_at_ + i * bytes);
        for_each_index<ceil_div(bytes, 4)>([&](int j) {
          share.scaling.words[i * bytes / 4 + j] |= part.words[j] << i * bytes % 4 * 8;
        });
      });
    }
    return share;
  }

 private:
  static constexpr int load_bytes = access.load_bytes();

  const std::byte* items_;
  std::uint32_t stride_;
  int step_bytes_, bytes_left_, scale_at_;
};

/// Writes the first `count` of the items that `words` hold, as vectors if it can.
template <class Item, int size>
__device__ void store_items(const Matrix& matrix, std::int64_t element,
                            const std::uint32_t (&words)[size], int count) {
  constexpr int bytes = sizeof(Item);
  std::byte* to = static_cast<std::byte*>(const_cast<void*>(matrix.data)) + element * bytes;
  if constexpr (size >= 4) {
    constexpr int run = std::min(size * bytes, int{chunk_bytes}) / 4;
    if (count >= size && matrix.col_stride == 1 &&
        reinterpret_cast<std::uintptr_t>(to) % sizeof(Words<run>) == 0) {
      for_each_index<size * bytes / 4 / run>([&](int i) {
        Words<run> vector;
        for_each_index<run>([&](int j) { vector.words[j] = words[i * run + j]; });
        write(to + i * sizeof(vector), vector);
      });
      return;
    }
  }
  for_each_index<size>([&](int i) {
    if (i < count) write(to, static_cast<Item>(words[i * bytes / 4] >> i * bytes % 4 * 8));
    to += matrix.col_stride * bytes;
  });
}

/// Writes the first `count` values to neighbouring columns.
template <int size>
__device__ void store(const Matrix& matrix, std::int64_t element, const float (&values)[size],
                      int count) {
  std::uint32_t words[size] = {};
  if (matrix.dtype == f32) {
    for_each_index<size>([&](int i) { words[i] = bits_of<f32>(values[i]); });
    return store_items<std::uint32_t>(matrix, element, words, count);
  }
  for_each_index<(size + 1) / 2>([&](int i) {
    const float low = values[2 * i];
    const float high = values[std::min(2 * i + 1, size - 1)];
    words[i] = matrix.dtype == f16 ? pair_of<f16>(low, high) : pair_of<bf16>(low, high);
  });
  store_items<std::uint16_t>(matrix, element, words, count);
}

/// A lane's share of a row of the output.
template <Access access>
class Sums {
 public:
  /// A 4-bit row's bias is kept apart until the end. That spares an instruction for each item, and
  /// costs no accuracy, as its products are exact.
  __device__ void add(const Share<access>& share, float factor) {
    const auto& words = share.scaling.words;
    const Affine affine{
        float_of<access.dtype>(words[0]),
        float_of<access.dtype>(access.dtype == f32 ? words[std::size(words) - 1] : words[0] >> 16)};
    if constexpr (item_bits == 4) {
      biases_ = fmaf(affine.bias, factor, biases_);
      factor *= affine.scale;
    }
    for_each_index<access.share()>([&](int i) {
      const int bit = i % access.items * item_bits;
      const std::uint32_t word = share.loads[i / access.items].words[bit / 32];
      float value = 0;
      if constexpr (access.is_quantized()) {
        value = code_in(word, bit % 32);
        if (item_bits == 8) value = affine.value_of(value);
      } else {
        value = float_of<access.dtype>(word >> bit % 32);
      }
      values[i] = fmaf(value, factor, values[i]);
    });
  }

  /// After the last row.
  __device__ void finish(bool is_bad) {
    if constexpr (item_bits == 4) {
      for (float& value : values) value += biases_;
    }
    for (float& value : values) value = is_bad ? NAN : value;
  }

  __device__ void store(const Job& job, const Source& source, int row, int lane) const {
    for_each_index<access.steps>([&](int step) {
      const int column = (step * source.lanes.value() + lane) * access.items;
      if (step > 0 && column >= source.dim) return;
      float items[access.items];
      for_each_index<access.items>([&](int i) { items[i] = values[step * access.items + i]; });
      // Only a pair of 4-bit codes can be cut short by the end of its row.
      embedding::store(job.matrix, job.element(row, source.column + column), items,
                       access.items == 2 ? source.dim - column : access.items);
    });
  }

  float values[access.share()] = {};

 private:
  static constexpr int item_bits = access.item_bits;

  /// A GPU converts integers slowly. So the code stays where it is, under an exponent that gives
  /// its lowest bit the value 1, and the float's leading one is then taken away.
  [[nodiscard]] __device__ static float code_in(std::uint32_t word, int bit) {
    const std::uint32_t mask = ~0U >> (32 - item_bits) << bit % 16;
    const std::uint32_t exponent = (127U + 23 - bit % 16) << 23;
    return __uint_as_float(masked_or(word >> bit / 16 * 16, mask, exponent)) -
           __uint_as_float(exponent);
  }

  float biases_ = 0;
};

}  // namespace tilewright::embedding
