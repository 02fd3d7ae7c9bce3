// One product with operands of its own, and the means to judge it.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "support/elements.hpp"
#include "support/operand.hpp"
#include "support/product.hpp"
#include "support/random_weight.hpp"
#include "tilewright/tilewright.hpp"

namespace tilewright::test {

/// The arguments of `matmul`, or of `linear` with a packed weight.
struct Call {
  Matrix a{};
  Matrix b{};
  Matrix d{};
  Options options{};
  bool is_sparse = false;  ///< If so, the library reads `packed`, and only the reference reads B.
  Matrix packed{};         ///< One row of bytes.
  /// The same goes for a quantised weight. B is then f32, and holds what A is multiplied by.
  std::optional<quantized::Shape> stored_shape{};

  [[nodiscard]] bool is_packed() const { return is_sparse || stored_shape; }

  /// The packed bytes, with B's type, sizes, device and promise.
  [[nodiscard]] sparse::Weight weight() const {
    return {packed.data, b.dtype, b.cols, b.rows, b.device, b.is_constant};
  }
  [[nodiscard]] quantized::Weight quantized_weight() const {
    return {packed.data, stored_shape.value_or(quantized::Shape{}), b.device, b.is_constant};
  }

  /// The memory from which the library reads B.
  [[nodiscard]] Matrix& stored_b() { return is_packed() ? packed : b; }
  [[nodiscard]] const Matrix& stored_b() const { return is_packed() ? packed : b; }

  // Each is an empty view if the call has none.
  [[nodiscard]] Matrix c() const { return options.c.value_or(Matrix{}); }
  [[nodiscard]] Matrix bias() const { return as_row(options.bias.value_or(Vector{})); }
  [[nodiscard]] Matrix scale_a() const { return as_row(options.scale_a.value_or(Vector{})); }
  [[nodiscard]] Matrix scale_b() const { return as_row(options.scale_b.value_or(Vector{})); }

  void launch() const;
  [[nodiscard]] Explanation plan() const;
  [[nodiscard]] std::size_t workspace_bytes() const;
};

/// Enough to repeat the call: kernel, sizes, types, strides, alignment and epilogue.
[[nodiscard]] std::string describe(const Call& call);

/// Waits for the call's stream, and blames the call if the GPU is lost.
void await(const Call& call);

/// Starts with seeded inputs and a blank D. A test may change the arguments before it launches.
class Trial : public Call {
 public:
  Trial(const Product& product, Device device);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  /// Names for `force`: the best of each kind, the library's choice first; on the host, its one
  /// kernel.
  [[nodiscard]] std::vector<std::string> contenders() const;

  /// Packs B as it now is, after a test has changed it. A dense product needs nothing, and a
  /// quantised one gets its own codes again.
  void pack_b();

  /// Fills B afresh. A 2:4 weight is then thinned out and packed.
  void refill_b(Values values);

  /// Sets the kernel, and the workspace that it needs. An empty name leaves the choice open.
  void force(const std::string& kernel);

  /// Waits, checks every element and all around them, and resets D for the next launch.
  [[nodiscard]] testing::AssertionResult check() const;

  /// Forces, launches and checks. A refusal is a failure.
  [[nodiscard]] testing::AssertionResult run(const std::string& kernel = {});

  /// Runs the library's own choice, and then the other contenders. A family that has failed in
  /// this test is not run again.
  [[nodiscard]] testing::AssertionResult run_contenders();

  /// A copy to alter. It borrows this trial's memory.
  [[nodiscard]] Call arguments() const {
    return {a, b, d, options, is_sparse, packed, stored_shape};
  }

  [[nodiscard]] const Operand& output() const { return d_; }

 private:
  void add_packed(std::size_t bytes);
  [[nodiscard]] std::string wrong_in_d(const Options& before) const;

  Product product_;
  std::optional<RandomWeight> codes_;
  Operand a_;
  Operand b_;
  Operand d_;
  std::optional<Operand> packed_;
  std::optional<Operand> c_;  ///< In place, this keeps what D held before the call.
  std::optional<Operand> bias_;
  std::optional<Operand> scale_a_;
  std::optional<Operand> scale_b_;
  std::optional<Operand> workspace_;
  std::string kernel_;
};

}  // namespace tilewright::test
