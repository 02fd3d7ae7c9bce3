// The shape rules of `torch.matmul`, and their folding into the library's one strided batch.
#pragma once

#include <cstdint>
#include <vector>

#include "array.hpp"

namespace tilewright::python {

/// One index of the product, with its stride in each operand: 0 where the operand lacks it.
struct Axis {
  std::int64_t size = 1;
  std::int64_t a = 0;
  std::int64_t b = 0;
  std::int64_t c = 0;
  std::int64_t d = 0;
  std::int64_t scale_a = 0;
  std::int64_t scale_b = 0;
};

/// Whether B comes as `matmul`'s [..., K, N] or as `linear`'s [N, K].
enum class Form : std::uint8_t { matmul, linear };

class Geometry {
 public:
  /// Refuses operands whose shapes do not multiply.
  Geometry(const Array& a, const Array& b, Form b_form);

  [[nodiscard]] const Shape& result_shape() const { return shape_; }

  void attach_c(const Array& c);
  /// Takes one value, [M], [..., M, 1], or a vector with a value for each row of the whole batch.
  void attach_scale_a(const Array& scales);
  /// Takes one value, [N] or [..., 1, N]; for `linear` also [N, 1], like the weight.
  void attach_scale_b(const Array& scales);
  void attach_d(const Array& d);
  [[nodiscard]] Vector bias_view(const Array& bias) const;

  /// Merges batch axes into each other and into `rows`, and makes the longest one left `batch`.
  /// Call it once, after all else is attached.
  void fold();

  /// Whether C and D are walked by the same strides.
  [[nodiscard]] bool c_follows_d() const;

  Form form;
  Axis rows;
  Axis cols;
  Axis depth;
  Axis batch;
  std::vector<Axis> loops;  ///< Batch axes, outermost first, that need a call for each index.

 private:
  void attach(const Array& array, std::int64_t Axis::* stride);
  /// For the dimensions before an array's last two. Returns whether they broadcast.
  [[nodiscard]] bool attach_batch(const Array& array, std::int64_t Axis::* stride);

  Shape shape_;
  bool has_rows_;  // A vector operand's side is left out of the result.
  bool has_cols_;
};

}  // namespace tilewright::python
