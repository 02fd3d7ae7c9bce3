// The random codes and scales of a quantised product.
#pragma once

#include <cstdint>

#include "bench/timing/device.hpp"
#include "tilewright/quantized.hpp"

namespace tilewright::cli {

/// They stand for values that are about standard normal. Wherever kernels may differ in what they
/// round, the scales are powers of two, so that one reference serves ours and the baselines.
class RandomCodes {
 public:
  struct Sizes {
    quantized::Shape weight;
    std::int64_t tokens = 0;  ///< Of x, if the product quantises it.
    int copies = 1;           ///< Of the codes, for a baseline to rotate through.

    [[nodiscard]] std::int64_t groups() const;  ///< In a row.
    [[nodiscard]] double bytes() const;
  };

  RandomCodes(const Sizes& sizes, Allocator& memory);

  /// Draws the weight's parts.
  [[nodiscard]] quantized::Codes draw_weight() const;

  /// Fills x with values that quantising leaves as they are, and keeps their codes as this copy.
  void draw_input(const Matrix& x, int copy, float sign) const;

  /// Repeats the weight's codes, and the first `period` copies of x's, through the rest.
  void replicate(int period) const;

  // For block fp8, as cuBLASLt takes them. Codes are row-major. The weight's scales are too, in
  // rows of a multiple of four, and those of x are column-major.
  [[nodiscard]] const Replicas& weight_codes() const { return codes_; }
  [[nodiscard]] const Replicas& input_codes() const { return input_codes_; }
  [[nodiscard]] const void* weight_scales() const { return padded_scales_.data(); }
  [[nodiscard]] const void* input_scales() const { return input_scales_.data(); }

 private:
  Sizes sizes_;
  Device device_;
  Replicas codes_;
  Buffer scales_;
  Buffer padded_scales_;
  Buffer zero_points_;
  Buffer global_scales_;
  Buffer groups_;
  Replicas input_codes_;
  Buffer input_scales_;
};

}  // namespace tilewright::cli
