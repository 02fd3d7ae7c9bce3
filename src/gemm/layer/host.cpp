// The norm and the gate on the CPU back end.
#include <cstdint>

#include "core/threads.hpp"
#include "gemm/layer/arithmetic.hpp"
#include "gemm/layer/passes.hpp"
#include "select/roofline.hpp"

namespace tilewright::layer {
namespace {

Values<1> element_of(const Operand& matrix, std::int64_t row, std::int64_t col) {
  return {load_output_element(matrix.data, matrix.dtype, matrix.index(0, row, col))};
}

/// Calls `value_at = start_row(row)` for each row of the pass's y, and stores `value_at(col)`.
void fill_rows(const auto& pass, const auto& start_row) {
  constexpr double elements_worth_a_thread = 1e5;
  const double threads = real(pass.rows) * real(pass.cols) / elements_worth_a_thread;
  for_each_task(pass.rows, threads, [&](std::int64_t row) {
    const auto value_at = start_row(row);
    for (std::int64_t col = 0; col < pass.cols; ++col) {
      store_element(const_cast<void*>(pass.y.data), pass.y.dtype, pass.y.index(0, row, col),
                    value_at(col)[0]);
    }
  });
}

}  // namespace

void run_on_host(const Norm& norm) {
  fill_rows(norm, [&](std::int64_t row) {
    double sum = 0;  // One long chain in f32 would stray further than a GPU's tree does.
    for (std::int64_t col = 0; col < norm.cols; ++col) {
      const double x = element_of(norm.x, row, col)[0];
      sum += x * x;
    }
    const float factor = norm_factor(static_cast<float>(sum), norm.inverse_k(), norm.eps);
    return [&norm, row, factor](std::int64_t col) {
      return normalised(element_of(norm.x, row, col), factor, element_of(norm.weight, 0, col),
                        norm.offset);
    };
  });
}

void run_on_host(const Gate& gate) {
  fill_rows(gate, [&](std::int64_t row) {
    return [&gate, row](std::int64_t col) {
      return gate_values(gate.activation, element_of(gate.gate, row, col),
                         element_of(gate.up, row, col));
    };
  });
}

}  // namespace tilewright::layer
