// A fused layer in one launch of the skinny TMA kernel: what the planner needs, with no CUDA
// header.
#pragma once

#include <optional>
#include <span>

#include "gemm/layer/passes.hpp"
#include "select/family.hpp"

namespace tilewright::sm90_skinny {

inline constexpr int max_fused_weights = 4;

/// Every block normalises all the tokens for itself, which with more of them costs more than a
/// launch.
inline constexpr int max_folded_m = 8;

/// A stage's part of the norm's weight is one line of a TMA box.
inline constexpr int max_folded_tile_k = 256;

struct FusedLayer {
  /// Each projection as a product of its own, in a 16-bit type, K-major and not transposed. They
  /// share A and a format, and have no term but a bias.
  std::span<const Product> products;
  Operand y;
  bool is_gated = false;
  Activation activation = Activation::none;
  /// Its x is A. That and its weight have A's type and whole octets, and its y is not used.
  std::optional<layer::Norm> norm{};
};

/// A gate's tile is half of each weight, and a packed one comes in whole strips.
[[nodiscard]] bool can_fuse(const Config& config, bool is_gated);

void launch_fused(const Config& config, const FusedLayer& layer, const LaunchContext& context);

}  // namespace tilewright::sm90_skinny
