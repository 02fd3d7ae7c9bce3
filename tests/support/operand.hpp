// A matrix with memory of its own, in which all that is not an element is NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "support/memory.hpp"
#include "support/product.hpp"
#include "tilewright/view.hpp"

namespace tilewright::test {

struct Shape {
  std::int64_t batch = 1;
  std::int64_t rows = 1;
  std::int64_t cols = 1;
};

/// Starts blank, elements included. A stray read then poisons a result, and a stray write shows.
class Operand {
 public:
  /// A `tight` operand has no guard bands.
  Operand(Device device, DType dtype, Shape shape, const Layout& layout = {}, bool tight = false);

  [[nodiscard]] const Matrix& view() const { return view_; }

  /// Elements, padding and guard bands.
  [[nodiscard]] std::span<std::byte> bytes() const { return memory_.bytes(); }

  /// Lists whatever is not blank, and is empty if all is.
  [[nodiscard]] std::string written() const;

  /// Blanks everything again, and lists what had been written outside the elements.
  [[nodiscard]] std::string wipe() const;

 private:
  Matrix view_;
  Memory memory_;
};

}  // namespace tilewright::test
