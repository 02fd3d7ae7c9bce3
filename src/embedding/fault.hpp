// A bad offset or index.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "embedding/table.hpp"

namespace tilewright::embedding {

struct Fault {
  enum class Kind : std::uint8_t {
    none,
    offset_outside,
    offset_falls,
    offsets_start_late,
    offsets_end_early,
    index
  };

  static constexpr int urgency_bits = 33;

  explicit constexpr operator bool() const { return kind != Kind::none; }

  /// Of several faults the most urgent is reported, whatever order they were found in: offsets
  /// before indices, and then the earliest.
  [[nodiscard]] constexpr std::uint64_t urgency() const {
    if (kind == Kind::none) return 0;
    return kind == Kind::index ? UINT32_MAX - static_cast<std::uint32_t>(position)
                               : (1ULL << urgency_bits) - 1 - static_cast<std::uint64_t>(bag);
  }

  Kind kind = Kind::none;
  int feature = 0;
  int bag = 0;       ///< Whose offset it is.
  int position = 0;  ///< In the offsets or the indices.
  std::int64_t value = 0;
  std::int64_t limit = 0;  ///< The number of indices or rows, or the offset before.
};

[[nodiscard]] std::string describe(const Fault& fault, std::span<const Feature> features);

/// Host memory that a GPU posts faults to, so that the host learns of them without waiting. The GPU
/// fills the slot that is not the latest and then counts it, so the latest is never half written.
struct FaultMailbox {
  /// The latest post, unless it has been taken. One thread at a time may call this.
  [[nodiscard]] Fault take();

  std::uint32_t posts = 0;
  std::uint32_t taken = 0;  ///< The posts at the last taking.
  Fault slots[2];
};

/// GPU memory in which threads compete to post. A *rank* is the mailbox's `taken` and then the
/// urgency, so a fault that has been taken hides no later one, and nothing needs clearing.
struct FaultRecord {
  FaultMailbox* mailbox = nullptr;
  unsigned long long claimed = 0;  ///< The highest rank that was met...
  unsigned long long posted = 0;   ///< ...and that was posted.
  int lock = 0;
};

}  // namespace tilewright::embedding
