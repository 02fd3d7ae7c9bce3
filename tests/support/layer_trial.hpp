// One fused layer with operands of its own, and the means to judge it.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "support/operand.hpp"
#include "support/product.hpp"
#include "tilewright/tilewright.hpp"

namespace tilewright::test {

struct Layer {
  /// How dense weights lie. A merged matrix has them in order, or in reverse.
  enum class Place : std::uint8_t { apart, merged, reversed };

  std::int64_t m = 1;
  std::vector<std::int64_t> n{1};
  std::int64_t k = 1;
  DType dtype = f16;
  bool is_sparse = false;
  std::vector<std::optional<Coding>> codings{};  ///< Of each weight in turn, again and again.
  bool is_gated = false;
  bool has_norm = false;
  bool has_wide_norm = false;  ///< x and the norm's weight are f32.
  unsigned biases = 0;         ///< A bit for each weight that has one.
  Activation activation = Activation::none;
  Hints hints{};
  std::optional<DType> out_dtype{};
  Place place = Place::apart;
  Layout x = by_rows;
  Layout weights = by_rows;
  Layout y = by_rows;
  std::uint64_t seed = 0;
  bool own_workspace = true;  ///< If false, the library allocates it.
  bool tight = false;
};

/// Lists the elements of y that the norm of x cannot rightly have given.
[[nodiscard]] std::string wrong_norm(const Matrix& x, const RmsNorm& norm, const Matrix& y);

/// Its inputs are small integers, so the sums of their squares, and a gate's two products, are the
/// same in any order. Each part of the layer can then be held to float64 by itself.
class LayerTrial {
 public:
  LayerTrial(const Layer& layer, Device device);

  /// Sets the kernel, and the workspace that it needs. An empty name leaves the choice open.
  void force(const std::string& kernel);
  void launch() const { fused_linear(x, projections, y, options); }
  [[nodiscard]] LayerExplanation plan() const { return explain(x, projections, y, options); }

  /// Waits, checks every element and all around them, and resets Y for the next launch.
  [[nodiscard]] testing::AssertionResult check() const;

  /// Forces, launches and checks.
  [[nodiscard]] testing::AssertionResult run(const std::string& kernel = {});

  [[nodiscard]] std::string describe() const;

  Matrix x, y;
  std::vector<Projection> projections;
  LayerOptions options;
  std::vector<Matrix> inputs;  ///< All the memory that the library reads.

 private:
  Matrix add(DType dtype, std::int64_t rows, std::int64_t cols, const Layout& layout = {});
  void add_projections();
  void add_quantized(const Matrix& weight, const Coding& coding, Values values);
  [[nodiscard]] Options options_of(std::size_t index, Activation activation) const;
  [[nodiscard]] std::string wrong_gate(const Matrix& input) const;

  Layer layer_;
  Device device_;
  std::deque<Operand> operands_;  ///< Y is the first.
  std::vector<Matrix> dense_;     ///< Each weight, as K x N.
  std::optional<Operand> workspace_;
  std::string kernel_;
};

}  // namespace tilewright::test
