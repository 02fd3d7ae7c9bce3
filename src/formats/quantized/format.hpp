// Quantised weights, which are decoded in registers on their way to the tensor cores (brick.hpp).
//
// One policy serves every `Encoding`, so that a kernel is compiled once for all of them. They
// differ in a brick's size, which is an argument, and in a short mainloop, which is a branch
// (decoder.cuh).
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/bricks/grid.hpp"
#include "formats/input.hpp"
#include "formats/quantized/brick.hpp"
#include "formats/tma_plan.hpp"

namespace tilewright {

struct Quantized {
  static constexpr bool is_packed = true;

  static constexpr double narrow_bits(DType) { return 4.25; }
  static constexpr double wide_bits(DType) { return 8.125; }

  static constexpr std::array dtypes{f16, bf16, f32};

  // Tiles and pipelines follow the width of the codes, so each width has families of its own.
  static constexpr Format format{.name = "w4",
                                 .label = "quantised",
                                 .dtypes = dtypes,
                                 .bits = narrow_bits,
                                 .code_bits = 4,
                                 .takes_only = "it takes only a weight quantised to 4 bits",
                                 .takes_no = "it takes no weight quantised to 4 bits"};
  static constexpr Format wide_format{.name = "w8",
                                      .label = "quantised",
                                      .dtypes = dtypes,
                                      .bits = wide_bits,
                                      .code_bits = 8,
                                      .takes_only = "it takes only a weight quantised to 8 bits",
                                      .takes_no = "it takes no weight quantised to 8 bits"};

  /// It is rounded where the tensor cores' kernels round it.
  static TILEWRIGHT_OUT_OF_LINE __host__ __device__ float element(
      const Operand& input, const Codebook& codebook, DType dtype, std::int64_t k,
      std::int64_t /*batch*/, std::int64_t row, std::int64_t col) {
    const quantized::Brick brick(codebook.encoding);
    const auto* bytes = static_cast<const std::uint8_t*>(input.data) +
                        BrickGrid(f16, brick.bytes(), 1, k).offset_of(row, col);
    const auto [into_operand, into_sums] = quantized::factors_of(brick, codebook.rows[row], dtype);
    const auto down = static_cast<int>(row % Encoding::rows);
    const auto across = static_cast<int>(col % Encoding::cols);
    const float scale = brick.groups == 0 ? 1 : brick.scale(bytes, down, across);
    return rounded_to(dtype, brick.level(bytes, down, across) * (scale * into_operand)) * into_sums;
  }

  template <DType, Major>
  static constexpr Window window(const Input& input, int /*batch*/, int row, int col) {
    return brick_window<Encoding::cols>(input, static_cast<unsigned>(input.pitch), row, col);
  }

  /// To be decoded, a stage is one box, of whole bricks strip by strip. Blocks cannot share that,
  /// since half of it need not be aligned as TMA wants. To be multiplied in fp8, it has a box for
  /// each brick along K, of the codes alone.
  static TmaPlan tma_plan(const Input& input, const Descriptor& descriptor, std::int64_t /*batch*/,
                          const StageShape& stage) {
    constexpr int word_bytes = 8;
    const BrickGrid grid(f16, static_cast<int>(input.pitch * sizeof(Bits)), input.length, input.k);
    const int words = grid.brick_bytes / word_bytes;
    const int bricks = stage.slabs * slab_k(descriptor.dtype) / Encoding::cols;
    const int strips = stage.rows / strip_rows / stage.sharers;
    const bool is_in_place = descriptor.dtype == e4m3;
    const std::array box{is_in_place ? Encoding::rows * Encoding::cols / word_bytes : words,
                         is_in_place ? 1 : bricks, strips};
    const int box_bytes = box[0] * box[1] * box[2] * word_bytes;
    TmaPlan plan;
    Boxes& boxes = plan.boxes;
    boxes.count = static_cast<std::int16_t>(bricks / box[1]);
    boxes.offset = stage.rank * box_bytes;
    boxes.stride = stage.sharers * box_bytes;
    boxes.next.y = 1;
    boxes.origin.z = static_cast<std::int16_t>(stage.rank * strips);
    boxes.per_step.y = static_cast<std::int16_t>(bricks);
    boxes.per_row.z = 1;
    boxes.row_shift = std::countr_zero(unsigned{strip_rows});
    plan.tensors[0] = {.data = input.data,
                       .dtype = f16,
                       .sizes = {words, grid.depth, grid.strips},
                       .strides = {words, words * grid.depth},
                       .box = box,
                       .is_swizzled = false,
                       .has_wide_elements = true};
    return plan;
  }
};

}  // namespace tilewright
