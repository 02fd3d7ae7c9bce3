// What the wgmma kernel is told at launch.
#pragma once

#include <cuda.h>

#include "gemm/epilogue/epilogue.hpp"
#include "gemm/scheduler/partials.hpp"
#include "gemm/scheduler/tile_scheduler.hpp"
#include "gemm/sm90_tiled/layout.hpp"
#include "gemm/sm90_tiled/workers.hpp"
#include "runtime/launch.hpp"

namespace tilewright::sm90_tiled {

/// How one input reaches the pipeline.
struct Feed {
  Boxes boxes[2];  ///< For each block of a cluster.
  Edge edge;
  int first_map;  ///< In `Params::maps`: for whole boxes, then short ones, for each plane.
  int map_step;   ///< From a box's map to the next one's.
  bool is_read_once;
  bool is_constant;
};

template <PersistentScheduler Scheduler>
struct Params {
  CUtensorMap maps[6];  ///< Only A can have two planes.
  CUtensorMap d_map;
  bool stores_by_tma;  ///< Otherwise `d_map` is unset.
  Feed feeds[2];       ///< A and B.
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
