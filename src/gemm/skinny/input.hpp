// The inputs as the skinny kernels see them. In canonical form A is the skinny one: we call its
// rows tokens, and B the weight.
#pragma once

#include "core/problem.hpp"
#include "gemm/input.hpp"

namespace tilewright::skinny {

[[nodiscard]] constexpr Input tokens_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.a, problem.a_major, problem.m, problem.k};
}

[[nodiscard]] constexpr Input weight_of(const Product& product) {
  const auto& [problem, operands] = product;
  return {operands.b.transposed(), problem.b_major, problem.n, problem.k};
}

}  // namespace tilewright::skinny
