// What the host passes to the sliced-K kernel.
#pragma once

#include "gemm/epilogue/epilogue.hpp"
#include "gemm/simt_sliced/layout.hpp"
#include "gemm/simt_sliced/scheduler.hpp"
#include "runtime/launch.hpp"

namespace tilewright::simt_sliced {

template <SplitKScheduler Scheduler>
struct Params {
  Scheduler scheduler;
  Operand a, b;  ///< The columns of both run along K.
  int k;
  int first_wave;  ///< Only so many blocks can start before the previous kernel ends.
  bool a_is_along_k;
  bool b_is_aligned;
  bool is_plain;
  Epilogue epilogue;
};

/// For the one of `layouts` at `index`. `b` is how B lies in a stage, so it is not `none`.
[[nodiscard]] runtime::Kernel<Params<RowScheduler>> kernel_for(int index, Major a, Major b);

}  // namespace tilewright::simt_sliced
