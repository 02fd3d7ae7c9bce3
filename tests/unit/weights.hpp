// The weights that a family's layouts must serve.
#pragma once

#include <algorithm>
#include <vector>

#include "core/encoding.hpp"
#include "core/format.hpp"
#include "select/family.hpp"

namespace tilewright::test {

/// One, unless the format is quantised: then one for each encoding of its width.
inline std::vector<Descriptor> weights_of(const Format& format, DType dtype) {
  using enum Quantization;
  if (!format.is_quantized()) return {{dtype, &format}};
  std::vector<quantized::Scheme> schemes{{fp8}, {fp8_block}, {mxfp4}, {nvfp4}};
  for (const int group_size : {0, 32, 64}) {
    for (const bool has_zero_points : {false, true}) {
      for (const DType scales : {f16, f32}) {
        schemes.push_back({int4, group_size, has_zero_points, scales});
        schemes.push_back({int8, group_size, has_zero_points, scales});
      }
    }
  }
  std::vector<Descriptor> weights;
  for (const quantized::Scheme& scheme : schemes) {
    const Descriptor weight{.dtype = dtype, .format = &format, .encoding = Encoding(scheme)};
    const bool is_taken =
        code_bits(scheme.format) == format.code_bits && (dtype != e4m3 || is_fp8(scheme.format));
    if (is_taken && std::ranges::count(weights, weight) == 0) weights.push_back(weight);
  }
  return weights;
}

inline std::vector<Descriptor> weights_of(const Config& config) {
  const Family::Traits& traits = config.family->traits();
  return weights_of(*traits.format, traits.quantizes_input ? e4m3 : traits.dtypes.front());
}

}  // namespace tilewright::test
