// Sizes and names of element types.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "tilewright/view.hpp"

namespace tilewright {

inline constexpr std::array all_dtypes{f16, bf16, f32, e4m3};

/// The type of a result, unless the caller chooses another.
[[nodiscard]] constexpr DType default_output_of(DType input) {
  return input == e4m3 ? bf16 : input;
}

/// Whether D, C and the bias may have this type.
[[nodiscard]] constexpr bool is_output_for(DType input, DType output) {
  return output != e4m3 && (output == input || output == f32 || input == e4m3);
}

[[nodiscard]] constexpr int bits_of(DType dtype) {
  switch (dtype) {
    case f32:
      return 32;
    case f16:
    case bf16:
      return 16;
    case e4m3:
      return 8;
  }
  __builtin_unreachable();  // Validation refuses any other value first.
}

/// In bytes.
[[nodiscard]] constexpr int size_of(DType dtype) { return bits_of(dtype) / 8; }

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
