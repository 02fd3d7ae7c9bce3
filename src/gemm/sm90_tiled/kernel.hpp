// What the wgmma kernel is told at launch.
#pragma once

#include <cuda.h>

#include <cstdint>

#include "gemm/epilogue/epilogue.hpp"
#include "gemm/scheduler/partials.hpp"
#include "gemm/scheduler/tile_scheduler.hpp"
#include "gemm/sm90_tiled/layout.hpp"
#include "gemm/sm90_tiled/workers.hpp"
#include "runtime/launch.hpp"

namespace tilewright::sm90_tiled {

/// How one input reaches one block's pipeline, in one line of the constant cache.
struct alignas(64) Feed {
  Boxes boxes;
  Edge edge;
  std::uint8_t map_step;  ///< From a box's tensor map to the next one's.
  bool is_read_once;
  bool is_constant;
};
static_assert(sizeof(Feed) == 64);

/// In `Params::maps`, an input has one for whole boxes and then one for short ones, for each plane.
/// Only A can have two planes.
[[nodiscard]] constexpr int first_map_of(bool is_b) { return is_b ? 4 : 0; }

template <PersistentScheduler Scheduler>
struct Params {
  CUtensorMap maps[6];
  CUtensorMap d_map;
  Feed feeds[2][2];    ///< Of A and B, for each block of a cluster.
  bool stores_by_tma;  ///< Otherwise `d_map` is unset.
  Major a_major, b_major;
  DType dtype, accumulate;
  int cluster_m, cluster_n;
  Workers workers;
  Layout layout;
  Scheduler scheduler;
  Partials partials;
  Epilogue epilogue;

  [[nodiscard]] constexpr int cluster() const { return cluster_m * cluster_n; }
};

/// Only the fp8 kernels' TMA stores take scales. The others save the registers.
[[nodiscard]] constexpr bool prefetches_scales(DType dtype) { return dtype == e4m3; }

template <class Scheduler>
[[nodiscard]] runtime::Kernel<Params<Scheduler>> kernel_for(const Descriptor& a, Tile tile);

}  // namespace tilewright::sm90_tiled
