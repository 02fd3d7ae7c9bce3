// The ways in which `mma.sync` multiplies 16-bit inputs. A kernel's symbol spells out which one it
// was compiled for, so that a test can check its machine code.
#pragma once

#include "core/problem.hpp"

namespace tilewright {

struct F16IntoF16 {
  static constexpr DType dtype = f16;
  static constexpr DType accumulate = f16;
};

struct F16IntoF32 {
  static constexpr DType dtype = f16;
  static constexpr DType accumulate = f32;
};

struct Bf16IntoF32 {
  static constexpr DType dtype = bf16;
  static constexpr DType accumulate = f32;
};

/// Returns `use(arithmetic)` for the one that `problem` asks for.
constexpr auto with_arithmetic(const Problem& problem, auto use) {
  if (problem.dtype == bf16) return use(Bf16IntoF32{});
  return problem.accumulate == f16 ? use(F16IntoF16{}) : use(F16IntoF32{});
}

}  // namespace tilewright
