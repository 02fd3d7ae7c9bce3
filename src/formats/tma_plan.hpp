// How TMA loads an input's part of a pipeline stage. A format works that out on the host, so the
// producer warps are the same for all of them.
#pragma once

#include <array>
#include <cstdint>

#include "formats/slab.hpp"
#include "ptx/coord.hpp"
#include "runtime/tensor_map.hpp"

namespace tilewright {

/// An MN-major input comes in panels of so many rows.
inline constexpr int panel_rows = 64;

/// An input's part of a stage.
struct StageShape {
  int rows;
  int slabs = 1;
  int sharers = 1;  ///< Blocks that each load a share of every box, and multicast it.
  int rank = 0;     ///< Which of those.
  /// The tensor cores will read what they can of it from shared memory, not through registers.
  bool is_read_in_place = false;
};

/// The boxes that one block asks for. It is small, since each line of a kernel's parameters that a
/// producer reads delays its first load.
struct Boxes {
  /// A distance in the tensor.
  struct Step {
    std::int16_t x = 0, y = 0, z = 0;
  };

  /// Of the first box, in the tile that starts at `row`.
  [[nodiscard]] constexpr ptx::Coord first(int batch, int row, int step) const {
    row >>= row_shift;
    return {row * per_row.x + step * per_step.x, origin.y + row * per_row.y + step * per_step.y,
            origin.z + row * per_row.z + batch * per_batch};
  }

  int offset = 0;  ///< Of the first in shared memory.
  int stride = 0;  ///< From each to the next, there...
  Step next{};     ///< ...and in the tensor. Neither this nor `per_step` moves along z.
  Step origin{};   ///< Of its share. That is never along x.
  Step per_step{}, per_row{};
  std::int16_t count = 1;
  std::int16_t row_shift = 0;
  std::int16_t per_batch = 0;
};

struct TmaPlan {
  Boxes boxes;
  /// With two planes each box has a tensor map of its own. Otherwise all use the first.
  int planes = 1;
  std::array<runtime::BoxedTensor, 2> tensors{};
};

}  // namespace tilewright
