// Views whose addresses are compared, but never read.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "tilewright/view.hpp"

namespace tilewright::test {

/// An address this many bytes from one that has every alignment.
[[nodiscard]] inline const void* at(std::int64_t bytes) {
  return reinterpret_cast<const void*>((std::intptr_t{1} << 40) + bytes);
}

/// The inverse of `at`, for element `index` of an array.
[[nodiscard]] inline std::int64_t offset_of(const void* data, DType dtype, std::int64_t index = 0) {
  return reinterpret_cast<std::intptr_t>(data) - reinterpret_cast<std::intptr_t>(at(0)) +
         index * size_of(dtype);
}

[[nodiscard]] inline std::string describe(const Matrix& view) {
  return concat(view.batch, "x", view.rows, "x", view.cols, " ", name_of(view.dtype), " at ",
                offset_of(view.data, view.dtype), " with strides ", view.batch_stride, " ",
                view.row_stride, " ", view.col_stride);
}

/// Unlike the standard distributions, it gives the same values with every standard library.
class Dice {
 public:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(random_() % (high - low + 1));
  }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937_64 random_{1};
};

}  // namespace tilewright::test
