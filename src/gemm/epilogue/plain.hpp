// The epilogue that only multiplies by alpha, for which a store may leave out all the rest.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/dispatch.hpp"
#include "gemm/epilogue/epilogue.hpp"

namespace tilewright {

[[nodiscard]] inline bool is_plain(const Epilogue& epilogue) {
  return epilogue.activation == Activation::none &&
         std::ranges::all_of(epilogue.terms.items,
                             [](const Operand& term) { return term.data == nullptr; });
}

/// Its terms, for `Epilogue::combine`.
template <std::size_t count>
struct NoTerms {
  template <Term term>
  [[nodiscard]] __device__ bool has() const {
    return false;
  }

  template <Term term>
  [[nodiscard]] __device__ Values<count> get() const {
    Values<count> values;
    for_each_index<count>([&](int i) { values[i] = Epilogue::identity<term>; });
    return values;
  }
};

}  // namespace tilewright
