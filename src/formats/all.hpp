// Every format of a weight. Each family of kernels is compiled for all that it can take.
//
// A format is a policy class. `Dense` documents the members, and `Bricked` supplies most of them
// for a packed one whose bricks have one size.
#pragma once

#include <array>
#include <tuple>

#include "formats/dense/format.hpp"
#include "formats/quantized/format.hpp"
#include "formats/sparse/format.hpp"

namespace tilewright {

using Formats = std::tuple<Dense, Sparse, Quantized>;

/// The last policy serves two.
inline constexpr std::array all_formats{&Dense::format, &Sparse::format, &Quantized::format,
                                        &Quantized::wide_format};

/// Returns `use(policy)` for the format's policy class.
template <std::size_t index = 0>
constexpr auto with_format(const Format& format, auto use) {
  using Policy = std::tuple_element_t<index, Formats>;
  if constexpr (index + 1 < std::tuple_size_v<Formats>) {
    if (&format != &Policy::format) return with_format<index + 1>(format, use);
  }
  return use(Policy{});
}

}  // namespace tilewright
