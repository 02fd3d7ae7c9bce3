// The policy of a packed format, from a description of one brick. `Dense` documents its members.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "core/element.hpp"
#include "formats/bricks/grid.hpp"
#include "formats/input.hpp"
#include "formats/tma_plan.hpp"

#ifdef TILEWRIGHT_TENSOR_CORES
#include "formats/bricks/loader.cuh"
#endif

namespace tilewright {

/// `Self` derives from this, and has:
///
///   format                            its `Format`
///   bits(dtype)                       as that has it. A brick must be a multiple of 128 bytes
///   decode(brick, dtype, row, col)    one element of a brick, on the host and on the GPU
///   read<dtype, col_is_constant>(brick, col)
///                                     from a brick in shared memory, this lane's part of the left
///                                     operand of the instruction that starts at `col`
///
/// Rows and columns past the weight's edges must decode to zero, and so must a brick of zero bytes.
///
/// Every brick passes through registers, unless `wgmma` can read its start from shared memory as it
/// is. `Self` then sets `is_read_in_place` and `in_place_bytes`, and has `read_apart`.
template <class Self>
struct Bricked {  // NOLINT(bugprone-crtp-constructor-accessibility): a policy has no state.
  static constexpr bool is_packed = true;
  static constexpr bool is_read_in_place = false;
  static constexpr int in_place_bytes = 0;

  static constexpr int brick_bytes(DType dtype) {
    return static_cast<int>(strip_rows * slab_k(dtype) * Self::bits(dtype)) / 8;
  }

  /// A whole batch shares the weight.
  static __host__ __device__ float element(const Operand& input, const Codebook&, DType dtype,
                                           std::int64_t k, std::int64_t /*batch*/, std::int64_t row,
                                           std::int64_t col) {
    const BrickGrid grid(dtype, Self::brick_bytes(dtype), 1, k);
    return Self::decode(static_cast<const std::uint8_t*>(input.data) + grid.offset_of(row, col),
                        dtype, static_cast<int>(row % strip_rows),
                        static_cast<int>(col % grid.brick_cols));
  }

  template <DType dtype, Major>
  static constexpr Window window(const Input& input, int /*batch*/, int row, int col) {
    constexpr unsigned brick = Self::brick_bytes(dtype) / sizeof(Bits);
    return brick_window<slab_k(dtype)>(input, brick, row, col);
  }

  /// TMA sees cache lines, and copies them as they are. A stage is one box, of whole bricks strip
  /// by strip, unless they are read in place: then a second box parts the rest of each from its
  /// start.
  static TmaPlan tma_plan(const Input& input, const Descriptor& descriptor, std::int64_t /*batch*/,
                          const StageShape& stage) {
    constexpr int line_bytes = 128;
    constexpr int line = line_bytes / sizeof(Bits);
    const BrickGrid grid(descriptor.dtype, Self::brick_bytes(descriptor.dtype), input.length,
                         input.k);
    const int lines = stage.slabs * grid.brick_bytes / line_bytes;
    const int strips = stage.rows / strip_rows / stage.sharers;
    const bool is_parted = stage.is_read_in_place && Self::is_read_in_place;
    const int first_lines = is_parted ? Self::in_place_bytes / line_bytes : lines;
    const auto tensor = [&](int box_lines) {
      const std::int64_t strip_lines = grid.strip_bytes() / line_bytes;
      return runtime::BoxedTensor{.data = input.data,
                                  .dtype = f16,
                                  .sizes = {line, strip_lines, grid.strips},
                                  .strides = {line, strip_lines * line},
                                  .box = {line, box_lines, strips},
                                  .is_swizzled = false};
    };
    const int skipped = stage.rank * strips;
    const int second_box =
        (stage.rows / strip_rows * first_lines + skipped * (lines - first_lines)) * line_bytes;
    TmaPlan plan;
    Boxes& boxes = plan.boxes;
    plan.planes = boxes.count = is_parted ? 2 : 1;
    boxes.offset = skipped * first_lines * line_bytes;
    boxes.stride = second_box - boxes.offset;
    boxes.next.y = static_cast<std::int16_t>(first_lines);
    boxes.origin.z = static_cast<std::int16_t>(skipped);
    boxes.per_step.y = static_cast<std::int16_t>(lines);
    boxes.per_row.z = 1;
    boxes.row_shift = std::countr_zero(unsigned{strip_rows});
    plan.tensors = {tensor(first_lines), tensor(lines - first_lines)};
    return plan;
  }

#ifdef TILEWRIGHT_TENSOR_CORES
  template <DType dtype, Major, int rows, int depth, int threads>
  using Loader = BrickLoader<Self, dtype, rows, depth, threads>;

  template <DType dtype, Major, int rows>
  static __device__ auto read_in_place(std::uint32_t stage, int warp, bool is_inside) {
    constexpr int rest = Self::brick_bytes(dtype) - Self::in_place_bytes;
    if constexpr (!Self::is_read_in_place) {
      return read_brick<dtype>(stage + warp * rest);
    } else {
      return Self::template read_apart<dtype>(
          stage + warp / 4 * 4 * Self::in_place_bytes,
          stage + rows / strip_rows * Self::in_place_bytes + warp * rest, is_inside);
    }
  }

  /// They pass through registers all at once, so their number is a constant.
  template <DType dtype, Major, int count>
  static __device__ auto read_slabs(std::uint32_t stage, int warp, int rows,
                                    std::integral_constant<int, count> /*slabs*/, const Boxes&) {
    constexpr int brick = Self::brick_bytes(dtype);
    // A warp past the tile must still take part, with valid operands.
    stage += (warp * strip_rows < rows ? warp : 0) * count * brick;
    std::array<decltype(read_brick<dtype>(0)), count> bricks;
#pragma unroll
    for (int i = 0; i < count; ++i) bricks[i] = read_brick<dtype>(stage + i * brick);
    return [=](int slab) { return bricks[slab]; };
  }

 private:
  template <DType dtype>
  static __device__ auto read_brick(std::uint32_t brick) {
    constexpr int count = 4 / Self::format.sparsity;
    std::array<decltype(Self::template read<dtype, true>(0, 0)), count> operands;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      constexpr int cols = slab_k(dtype) / count;
      operands[i] = Self::template read<dtype, true>(brick, i * cols);
    }
    return operands;
  }
#endif
};

}  // namespace tilewright
