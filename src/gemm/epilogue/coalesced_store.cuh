// The store for large tiles that takes any strides, types and terms.
#pragma once

#include <cstdint>

#include "core/dispatch.hpp"
#include "gemm/epilogue/epilogue.hpp"
#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/warp.cuh"

namespace tilewright {

/// A warp passes its accumulators through shared memory, a patch at a time, so that each lane ends
/// up with one column. Accesses then coalesce at any alignment, and one rolled loop serves a tile.
class CoalescedStore {
 public:
  static constexpr int rows = 16;
  static constexpr int cols = ptx::warp_size;
  static constexpr int fragments = cols / 8;
  static constexpr int scratch_bytes = rows * cols * sizeof(float);

  /// The scratch is the warp's own. The previous kernel must have ended.
  __device__ CoalescedStore(const Epilogue& epilogue, std::uint32_t scratch)
      : epilogue_(epilogue), scratch_(scratch) {}

  /// Finishes and writes a patch of accumulators, from `fragment(i)` as `ptx::Accumulators` has it.
  /// `at` is on their axes, which are those of D^T if they are `transposed`, and only `width` of
  /// their columns count. A kernel that is short of registers takes fewer rows `at_once`.
  template <int at_once = rows>
  __device__ void store_fragments(bool transposed, TilePlace at, auto fragment,
                                  int width = cols) const {
    if (at.row >= (transposed ? epilogue_.n : epilogue_.m)) return;
    const int end =
        static_cast<int>(min(std::int64_t{at.col} + width, transposed ? epilogue_.m : epilogue_.n));
    // Or else a kernel's loop would hold all of the addresses in registers.
    const int lane = ptx::pinned(ptx::lane_index());
    if (transposed) {
      for_each_index<fragments>([&](int i) { stage_transposed(lane, i, fragment(i)); });
    } else {
      for_each_index<fragments>([&](int i) { stage(lane, i, fragment(i)); });
    }
    // Transposed, each half of the warp takes 16 rows of the patch.
    const int row = transposed ? at.col + lane / rows * rows : at.row;
    const int col = transposed ? at.row + lane % rows : at.col + lane;
    const int height = transposed ? end - row : height_from(row);
    store_staged<at_once>({at.batch, row, col, height},
                          transposed ? col < epilogue_.n && height > 0 : col < end);
  }

  /// So that a strip of patches waits for C once, and not once for each.
  __device__ void prefetch_strip(TilePlace at, int width) const {
    const Operand& c = epilogue_.terms[Term::c];
    at.row += ptx::lane_index() % rows;
    if (c.data == nullptr || at.row >= epilogue_.m) return;
    const auto end = static_cast<int>(min(std::int64_t{at.col} + width, epilogue_.n));
#pragma unroll 1
    for (int col = at.col + ptx::lane_index() / rows * cols; col < end; col += 2 * cols) {
      ptx::prefetch_to_l1(address_in(c, {at.batch, at.row, col}, size_of(c.dtype)));
    }
  }

  /// Where the patch's element lies. Groups of 8 columns trade places to spread over the banks.
  [[nodiscard]] __device__ std::uint32_t address_of(int row, int col) const {
    return scratch_ + (row * cols + (col ^ (row % 4 * 8))) * sizeof(float);
  }

  /// Finishes and writes a patch that the warp has staged by itself.
  __device__ void store_patch(TilePlace at) const {
    const int col = at.col + ptx::lane_index();
    store_staged<rows>({at.batch, at.row, col, height_from(at.row)}, col < epilogue_.n);
  }

 private:
  /// Some of a lane's part of a patch. Only its first `height` rows are inside D.
  template <int count>
  struct Column {
    /// Calls `visit(i, is_inside, address)` for each row of an operand whose elements have `size`.
    template <int size>
    __device__ void for_each(const Operand& operand, auto visit) const {
      std::byte* element = address_in(operand, {batch, row, col}, size);
      const std::int64_t step = ptx::pinned(operand.row_stride * size);
#pragma unroll
      for (int i = 0; i < count; ++i, element += step) visit(i, i < height, element);
    }

    int batch, row, col, height;
  };

  template <int count>
  struct ColumnTerms {
    template <Term term>
    [[nodiscard]] __device__ bool has() const {
      return epilogue.terms[term].data != nullptr;
    }

    template <Term term>
    [[nodiscard]] __device__ Values<count> get() const {
      const Operand& from = epilogue.terms[term];
      Values<count> values;
      if (term == Term::scale_b || from.row_stride == 0) {
        const float value = epilogue.load<term>(at.batch, 0, at.col);
        for_each_index<count>([&](int i) { values[i] = value; });
        return values;
      }
      if (is_scale<term> || from.dtype == f32) {
        at.template for_each<4>(from, [&](int i, bool is_inside, const void* element) {
          values[i] = __uint_as_float(ptx::load_global_if<4>(is_inside, element));
        });
      } else {
        std::uint32_t bits[count];
        at.template for_each<2>(from, [&](int i, bool is_inside, const void* element) {
          bits[i] = ptx::load_global_if<2>(is_inside, element);
        });
        with_constant<f16, bf16>(from.dtype, [&]<class Type>(Type) {
          for_each_index<count>([&](int i) { values[i] = from_bits(bits[i], Type::value); });
        });
      }
      for_each_index<count>([&](int i) { values[i] = Epilogue::admit<term>(values[i]); });
      return values;
    }

    const Epilogue& epilogue;
    Column<count> at;
  };

  [[nodiscard]] __device__ int height_from(int row) const {
    return static_cast<int>(min(epilogue_.m - row, std::int64_t{rows}));
  }

  static __device__ std::byte* address_in(const Operand& operand, TilePlace at, int size) {
    return static_cast<std::byte*>(const_cast<void*>(operand.data)) +
           operand.index(at.batch, at.row, at.col) * size;
  }

  __device__ void stage(int lane, int fragment, float4 four) const {
    const int row = lane / 4;
    const int col = fragment * 8 + lane % 4 * 2;
    ptx::store_shared(address_of(row, col), float2{four.x, four.y});
    ptx::store_shared(address_of(row + 8, col), float2{four.z, four.w});
  }

  __device__ void stage_transposed(int lane, int fragment, float4 four) const {
    const int row = fragment % 2 * 8 + lane % 4 * 2;
    const int col = fragment / 2 * rows + lane / 4;
    ptx::store_shared(address_of(row, col), four.x);
    ptx::store_shared(address_of(row + 1, col), four.y);
    ptx::store_shared(address_of(row, col + 8), four.z);
    ptx::store_shared(address_of(row + 1, col + 8), four.w);
  }

  template <int count>
  __device__ void store_staged(Column<count> at, bool is_inside) const {
    __syncwarp();
#pragma unroll 1
    for (int first = 0; first < rows && is_inside; first += count) {
      Values<count> values;
      for_each_index<count>([&](int i) {
        values[i] = ptx::load_shared_float(address_of(first + i, ptx::lane_index()));
      });
      store_column<count>(at, epilogue_.finish(values, ColumnTerms<count>{epilogue_, at}));
      at.row += count;
      at.height -= count;
      is_inside = at.height > 0;
    }
    __syncwarp();
  }

  template <int count>
  __device__ void store_column(const Column<count>& at, const Values<count>& values) const {
    const Operand& d = epilogue_.d;
    if (d.dtype == f32) {
      at.template for_each<4>(d, [&](int i, bool is_inside, void* element) {
        ptx::store_global_if(is_inside, element, __float_as_uint(values[i]));
      });
      return;
    }
    std::uint32_t pairs[count / 2];
    with_constant<f16, bf16>(d.dtype, [&]<class Type>(Type) {
      for_each_index<count / 2>(
          [&](int i) { pairs[i] = ptx::pack<Type::value>(values[2 * i], values[2 * i + 1]); });
    });
    at.template for_each<2>(d, [&](int i, bool is_inside, void* element) {
      ptx::store_global_if(is_inside, element,
                           static_cast<std::uint16_t>(pairs[i / 2] >> (i % 2 * 16)));
    });
  }

  const Epilogue& epilogue_;
  std::uint32_t scratch_;
};

}  // namespace tilewright
