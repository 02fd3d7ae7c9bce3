// Split-K within a cluster: which block finishes which piece of a tile.
#pragma once

#include "core/integer.hpp"

namespace tilewright {

/// How a cluster shares out one row of pieces. All of a tile's pieces are dealt to its blocks in
/// turn. The owner receives every block's partial sums in neighbouring slots of its reduction
/// buffer, in the order of K, and adds them in that order.
struct Deal {
  constexpr Deal(int row, int pieces, int part, const Divisor& split)
      : first_owner(row * pieces % split),
        first_owned(part - first_owner + (part < first_owner ? split.value() : 0)),
        first_outgoing_slot(row * pieces - first_owner + part),
        first_incoming_slot(row * pieces + first_owned - part),
        owned((pieces - first_owned + split.value() - 1) / split) {}

  /// The slots that each block's buffer needs.
  [[nodiscard]] static constexpr int slots(int rows, int pieces, int split) {
    return round_up(rows * pieces, split);
  }

  int first_owner;          ///< Who finishes the row's first piece.
  int first_owned;          ///< This block finishes that one and every `split`-th after it.
  int first_outgoing_slot;  ///< It moves on by `split` whenever the deal comes round to block 0.
  int first_incoming_slot;
  int owned;
};

}  // namespace tilewright
