// A layer's norm and gate as passes of their own, for when no product folds them in.
#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.hpp"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"

namespace tilewright::layer {

/// y may be x.
struct Norm {
  std::int64_t rows = 0, cols = 0;
  Operand x, weight, y;  ///< The weight is one row.
  float eps = 0, offset = 0;
  /// The next kernel may start even before the previous one ends, as if this were not between them.
  bool triggers_first = false;

  [[nodiscard]] float inverse_k() const { return 1 / static_cast<float>(cols); }
};

/// All three have one type.
struct Gate {
  std::int64_t rows = 0, cols = 0;
  Operand gate, up, y;
  Activation activation = Activation::none;
};

/// Whether each row is made of whole, aligned runs of eight elements.
[[nodiscard]] inline bool has_whole_octets(const Operand& matrix, std::int64_t cols) {
  return cols % 8 == 0 && matrix.col_stride == 1 &&
         reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 &&
         matrix.row_stride * size_of(matrix.dtype) % 16 == 0;
}

// None of these may be empty.

void launch(const Norm& norm, const LaunchContext& context);
void launch(const Gate& gate, const LaunchContext& context);

void run_on_host(const Norm& norm);
void run_on_host(const Gate& gate);

[[nodiscard]] std::vector<EntryPoint> entry_points();

}  // namespace tilewright::layer
