// 2:4 sparsity, which the tensor cores multiply as it is stored (brick.hpp).
#pragma once

#include <array>
#include <cstdint>

#include "formats/bricks/format.hpp"
#include "formats/sparse/brick.hpp"

#ifdef TILEWRIGHT_TENSOR_CORES
#include "ptx/memory.cuh"
#include "ptx/wgmma.cuh"
#endif

namespace tilewright {

struct Sparse : Bricked<Sparse> {
  using Brick = sparse::Brick;

  /// Half of the values, and a nibble for each group of four.
  static constexpr double bits(DType dtype) { return bits_of(dtype) / 2.0 + 1; }

  static constexpr std::array dtypes{f16, bf16, e4m3};
  static constexpr Format format{.name = "sparse",
                                 .label = "2:4",
                                 .dtypes = dtypes,
                                 .bits = bits,
                                 .sparsity = 2,
                                 .takes_only = "it takes only a packed 2:4 weight",
                                 .takes_no = "it takes no packed 2:4 weight"};
  static constexpr bool is_read_in_place = true;
  static constexpr int in_place_bytes = Brick::value_bytes;

  static __host__ __device__ float decode(const std::uint8_t* bytes, DType dtype, int row,
                                          int col) {
    const Brick brick(dtype);
    const int group = col / sparse::group_cols;
    const int nibble = brick.nibble_index(row, group);
    const sparse::Pair pair{.nibble =
                                bytes[Brick::value_bytes + nibble / 2] >> nibble % 2 * 4 & 15U};
    const auto place = static_cast<std::uint32_t>(col % sparse::group_cols);
    const bool is_second = place == pair.second_place();
    if (!is_second && place != pair.first_place()) return 0;
    return load_element(bytes + brick.value_offset(row, 2 * group), dtype, is_second);
  }

#ifdef TILEWRIGHT_TENSOR_CORES
  template <DType dtype, bool col_is_constant>
  static __device__ ptx::SparseFragment read(std::uint32_t address, unsigned col) {
    constexpr Brick brick(dtype);
    constexpr int vector = 16 / size_of(dtype);
    const int half = static_cast<int>(col / (brick.cols() / 2));
    const int lane = ptx::lane_index();
    const auto values = ptx::ldmatrix<ptx::Side::left, false>(
        address + brick.value_offset(lane % Brick::rows, lane / Brick::rows * vector) +
        half * brick.value_offset(0, 2 * vector));
    // A brick that a copy has filled with zeros reads as padding, the least of all valid metadata.
    const std::uint32_t metadata =
        max(metadata_at<dtype>(address + Brick::value_bytes, half), sparse::padding_metadata);
    if constexpr (col_is_constant) return {values, metadata, selector_of<dtype>(half)};
    // The selector must be a constant, so the metadata goes to the lanes of selector 0.
    return {values, __shfl_xor_sync(~0U, metadata, 2 * selector_of<dtype>(half)), 0};
  }

  /// From a warpgroup's `values` and a warp's `metadata`.
  template <DType dtype>
  static __device__ auto read_apart(std::uint32_t values, std::uint32_t metadata, bool is_inside) {
    constexpr Brick brick(dtype);
    constexpr int vector = 16 / size_of(dtype);
    using Tile = ptx::SparseTile<brick.value_offset(0, vector), brick.value_offset(8, 0)>;
    // Even accumulators that are dropped need valid metadata.
    const auto word_of = [&](int half) {
      const std::uint32_t stored = metadata_at<dtype>(metadata, half);
      return is_inside ? stored : sparse::padding_metadata;
    };
    const std::uint32_t first = word_of(0);
    return std::array{Tile{values, first, 0},
                      Tile{values + brick.value_offset(0, 2 * vector),
                           size_of(dtype) == 2 ? first : word_of(1), selector_of<dtype>(1)}};
  }

 private:
  // A brick is two instructions deep. With a 16-bit type, half of the lanes supply the metadata of
  // each. With an 8-bit one, all have a word for each.

  template <DType dtype>
  static constexpr int selector_of(int half) {
    return size_of(dtype) == 2 ? half : 0;
  }

  template <DType dtype>
  static __device__ std::uint32_t metadata_at(std::uint32_t metadata, int half) {
    const int word = (size_of(dtype) == 2 ? 0 : half * ptx::warp_size) + ptx::lane_index();
    return ptx::load_shared_word(metadata + word * sizeof(std::uint32_t));
  }
#endif
};

}  // namespace tilewright
