// Sizes and names of element types.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "tilewright/view.hpp"

namespace tilewright {

inline constexpr std::array all_dtypes{f16, bf16, f32};

[[nodiscard]] constexpr int size_of(DType dtype) {
  return dtype == f32 ? 4 : dtype == e4m3 ? 1 : 2;
}

[[nodiscard]] constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case f16:
      return "f16";
    case bf16:
      return "bf16";
    case f32:
      return "f32";
    case e4m3:
      return "e4m3";
  }
  return "an unknown type";
}

[[nodiscard]] constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (name_of(dtype) == name) return dtype;
  }
  return std::nullopt;
}

}  // namespace tilewright
