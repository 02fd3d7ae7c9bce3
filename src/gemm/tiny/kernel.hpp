// What the host passes to the kernel for batches of tiny matrices.
#pragma once

#include "gemm/epilogue/epilogue.hpp"
#include "gemm/tiny/plan.hpp"
#include "runtime/launch.hpp"

namespace tilewright::tiny {

struct Params {
  Plan plan;
  int first_wave;  ///< Only so many blocks can start before the previous kernel ends.
  Epilogue epilogue;
};

[[nodiscard]] runtime::Kernel<Params> kernel_for(DType dtype, DType accumulate);

}  // namespace tilewright::tiny
