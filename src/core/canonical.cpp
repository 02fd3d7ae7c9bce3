#include "core/canonical.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/dtype.hpp"

namespace tilewright {
namespace {

Operand operand_of(const Matrix& view) {
  if (is_empty(view)) return {.dtype = view.dtype};
  return {.data = view.data,
          .batch_stride = view.batch == 1 ? 0 : view.batch_stride,
          .row_stride = view.rows == 1 ? 0 : view.row_stride,
          .col_stride = view.cols == 1 ? 0 : view.col_stride,
          .dtype = view.dtype,
          .is_constant = view.is_constant};
}

/// If the batch shares B, and each matrix's rows carry on from the last one's, stacks it along M.
void fold_batch_into_rows(Product& product) {
  auto& [problem, operands] = product;
  if (problem.batch == 1 || operands.b.batch_stride != 0) return;
  const auto carries_on = [m = problem.m](const Operand& operand) {
    return m == 1 || operand.batch_stride == m * operand.row_stride;
  };
  if (!carries_on(operands.a) || !carries_on(operands.d) ||
      !std::ranges::all_of(operands.terms.items, carries_on)) {
    return;
  }
  const auto stack = [m = problem.m](Operand& operand) {
    if (m == 1) operand.row_stride = operand.batch_stride;
    operand.batch_stride = 0;
  };
  stack(operands.a);
  stack(operands.d);
  std::ranges::for_each(operands.terms.items, stack);
  problem.m *= std::exchange(problem.batch, 1);
}

/// The limit of a tensor map.
constexpr std::int64_t max_vector_stride_bytes = std::int64_t{1} << 40;

/// For an input seen as `length` x `k`.
Major major_of(const Operand& input, std::int64_t length, std::int64_t k) {
  const auto is_aligned = [&](std::int64_t stride) {
    const std::int64_t bytes = stride * size_of(input.dtype);
    return bytes >= 0 && bytes % 16 == 0 && bytes < max_vector_stride_bytes;
  };
  if (reinterpret_cast<std::uintptr_t>(input.data) % 16 != 0 || !is_aligned(input.batch_stride)) {
    return Major::none;
  }
  const auto has_lines = [&](std::int64_t count, std::int64_t pitch, std::int64_t width,
                             std::int64_t step) {
    return (width == 1 || step == 1) && (count == 1 || (pitch >= width && is_aligned(pitch)));
  };
  const bool along_k = has_lines(length, input.row_stride, k, input.col_stride);
  const bool along_mn = has_lines(k, input.col_stride, length, input.row_stride);
  if (along_k) return Major::k;
  return along_mn ? Major::mn : Major::none;
}

}  // namespace

Product canonicalise(const Call& call) {
  const Options& options = call.options;
  Product product{.problem = {.m = call.d.rows,
                              .n = call.d.cols,
                              .k = call.a.cols,
                              .batch = call.d.batch,
                              .a = {.dtype = call.a.dtype},
                              .b = {.dtype = call.b.dtype,
                                    .format = call.b_format,
                                    .major = call.b_is_packed() ? Major::k : Major::none},
                              .out_dtype = call.d.dtype,
                              .accumulate = options.hints.accumulate,
                              .tf32 = options.hints.tf32 && call.a.dtype == f32,
                              .batch_invariant = options.hints.batch_invariant},
                  .operands = {.a = operand_of(call.a),
                               .b = operand_of(call.b),
                               .d = operand_of(call.d),
                               .alpha = options.alpha,
                               .beta = options.beta,
                               .activation = options.activation}};
  auto& [problem, operands] = product;
  for (const TermRule& rule : term_rules) {
    const std::optional<Matrix>& view = call.terms[rule.term];
    if (view) operands.terms[rule.term] = operand_of(*view);
  }
  if (options.beta == 0) operands.terms[Term::c] = {};
  if (problem.is_empty()) return product;

  fold_batch_into_rows(product);
  if (!problem.is_packed()) {
    if (problem.batch > 1) {  // It may share A instead.
      product = product.transposed();
      fold_batch_into_rows(product);
      product = product.transposed();
    }
    if (operands.d.row_stride == 1) product = product.transposed();
  }

  problem.d_runs_along_m = operands.d.row_stride == 1 && problem.n > 1;
  problem.a.is_shared = problem.batch > 1 && operands.a.batch_stride == 0;
  problem.b.is_shared = problem.batch > 1 && operands.b.batch_stride == 0;
  if (problem.k > 0) {
    problem.a.major = major_of(operands.a, problem.m, problem.k);
    if (!problem.b.is_packed()) {
      problem.b.major = major_of(operands.b.transposed(), problem.n, problem.k);
    }
  }
  return product;
}

}  // namespace tilewright
