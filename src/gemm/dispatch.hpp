// Turns run-time values into template arguments.
#pragma once

#include <type_traits>

namespace tilewright {

/// Returns `use(constant)` for the one of `first, rest...` that equals `value`, or for the last.
template <auto first, auto... rest>
constexpr auto with_constant(decltype(first) value, auto use) {
  if constexpr (sizeof...(rest) > 0) {
    if (value != first) return with_constant<rest...>(value, use);
  }
  return use(std::integral_constant<decltype(first), first>{});
}

}  // namespace tilewright
