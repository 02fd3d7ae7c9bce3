// What the skinny TMA kernel is told at launch.
#pragma once

#include <cuda.h>

#include "formats/input.hpp"
#include "formats/tma_plan.hpp"
#include "gemm/epilogue/fragment_store.hpp"
#include "gemm/scheduler/split_scheduler.hpp"
#include "gemm/sm90_skinny/layout.hpp"
#include "gemm/sm90_skinny/pacing.hpp"
#include "runtime/launch.hpp"

namespace tilewright::sm90_skinny {

template <SplitKScheduler Scheduler>
struct Params {
  CUtensorMap weight_map, token_map;
  Scheduler scheduler;
  int tile_n, tile_k;
  DType dtype, accumulate;
  Major token_major, weight_major;
  Input weight;
  Boxes weight_boxes;
  Pacing pacing;
  Layout layout;
  int token_bytes;  ///< That a stage receives.
  bool tokens_are_batched;
  int fragments;  ///< In a strip.
  FragmentMode store_mode;
  Epilogue epilogue;
};

/// Only the fp8 kernels' fast stores take scales. The others save the registers.
[[nodiscard]] constexpr bool prefetches_scales(DType dtype) { return dtype == e4m3; }

template <class Scheduler>
[[nodiscard]] runtime::Kernel<Params<Scheduler>> kernel_for(const Descriptor& weight, int tile_m);

}  // namespace tilewright::sm90_skinny
