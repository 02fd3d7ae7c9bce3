// A product's inputs, its output and its reference, made once and used by every contender.
#pragma once

#include <functional>
#include <optional>

#include "bench/buffer.hpp"
#include "bench/data_kernels.hpp"
#include "product.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::cli {

/// Computes D from one copy of the inputs.
using Call = std::function<void(int copy)>;

class Operands {
 public:
  /// The memory that the constructor will take.
  [[nodiscard]] static double bytes_needed(const Product& product, Device device);

  Operands(const Product& product, Device device);

  [[nodiscard]] const Product& product() const { return product_; }
  [[nodiscard]] Device device() const { return device_; }

  /// Calls rotate through this many copies of the inputs, so that no cache holds them.
  [[nodiscard]] int copies() const { return a_copies_.count; }

  [[nodiscard]] Matrix a(int copy) const;
  [[nodiscard]] Matrix b(int copy) const;
  [[nodiscard]] Matrix d() const;
  [[nodiscard]] void* output() const { return d_.data(); }

  /// fp8 inputs have one scale each, and others none.
  [[nodiscard]] std::optional<Vector> scale_a() const { return scale(0); }
  [[nodiscard]] std::optional<Vector> scale_b() const { return scale(1); }

  /// Fills D with NaN and runs `work`. Throws unless every element is then within the tolerance.
  void verify(const std::function<void()>& work, const Tolerance& tolerance) const;

 private:
  [[nodiscard]] std::optional<Vector> scale(std::size_t which) const;
  [[nodiscard]] Expected* expected() const;

  Product product_;
  Device device_;
  DataKernels kernels_;
  Copies a_copies_;
  Copies b_copies_;
  Buffer a_;
  Buffer b_;
  Buffer d_;
  Buffer scales_;
  Buffer expected_;
};

}  // namespace tilewright::cli
