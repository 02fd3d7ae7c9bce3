// Skinny kernels make the weight the tensor cores' left operand, so a warp's accumulators cover a
// strip of D that is 16 columns wide. A fragment is 8 rows of a strip: one float4 in each lane,
// and the unit in which partial sums are handed around.
#pragma once

#include "core/integer.hpp"

namespace tilewright::skinny {

inline constexpr int fragment_m = 8;
inline constexpr int fragment_n = 16;
inline constexpr int fragment_bytes = fragment_m * fragment_n * sizeof(float);

/// How a cluster shares out the fragments of one strip. All of a tile's fragments are dealt to
/// its blocks in turn. The owner receives every block's partial sums in neighbouring slots of its
/// inbox, in the order of K, and adds them in that order.
struct FragmentDeal {
  constexpr FragmentDeal(int strip, int fragments, int part, const Divisor& split)
      : first_owner(strip * fragments % split),
        first_owned(part - first_owner + (part < first_owner ? split.value() : 0)),
        first_outgoing_slot(strip * fragments - first_owner + part),
        first_incoming_slot(strip * fragments + first_owned - part),
        owned((fragments - first_owned + split.value() - 1) / split) {}

  /// The slots that each block's inbox needs.
  [[nodiscard]] static constexpr int slots(int strips, int fragments, int split) {
    return round_up(strips * fragments, split);
  }

  int first_owner;          ///< Who finishes the strip's first fragment.
  int first_owned;          ///< This block finishes that one and every `split`-th after it.
  int first_outgoing_slot;  ///< It moves on by `split` whenever the deal comes round to block 0.
  int first_incoming_slot;
  int owned;
};

}  // namespace tilewright::skinny
