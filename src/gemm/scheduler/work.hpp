// A scheduler tells each block which part of a product is its own. Every tensor-core kernel takes
// one as a template parameter, and learns of its work in no other way.
//
// Kernels ask before they wait for the previous kernel, so as to start loading early. A scheduler
// that reads sizes from device memory must therefore call `ptx::pdl_wait` itself.
#pragma once

#include <concepts>

#include "core/problem.hpp"

namespace tilewright {

/// One tile, over a range of K counted in steps of the tile's depth.
struct Work {
  static constexpr int whole = -1;

  TilePlace place;
  int first_step;
  int steps;
  int slot;  ///< Where its partial sums go among the others', unless it is `whole`.
};

/// For the tiled kernels, whose workers take tile after tile.
template <class S>
concept PersistentScheduler = requires(const S& scheduler, S::Cursor cursor, Work work) {
  cursor = scheduler.begin(/*worker=*/0, /*workers=*/1);
  { scheduler.next(cursor, work) } -> std::same_as<bool>;
};

/// For the skinny kernels, whose blocks each take one share of one tile.
template <class S>
concept SplitKScheduler = requires(const S& scheduler, int block) {
  { scheduler.work_of(block) } -> std::same_as<Work>;
  scheduler.split();
};

}  // namespace tilewright
