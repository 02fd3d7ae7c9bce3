#include "embedding/fault.hpp"

#include <atomic>

#include "core/message.hpp"

namespace tilewright::embedding {

std::string describe(const Fault& fault, std::span<const Feature> features) {
  const std::string table =
      concat("table ", features[fault.feature].table, " (feature ", fault.feature, ")");
  const std::string place = concat("[", fault.position, "] is ", fault.value);
  if (fault.kind == Fault::Kind::index) {
    return concat("bad index for ", table, ": indices", place, ", but the table has ", fault.limit,
                  " rows");
  }
  if (fault.kind == Fault::Kind::offsets_start_late) {
    return concat("bad offset for ", table, ": offsets", place,
                  ", but the first must be 0: ", "set padded if the indices before it are padding");
  }
  if (fault.kind == Fault::Kind::offsets_end_early) {
    return concat("bad offset for ", table, ": offsets", place, " and is the last, but there are ",
                  fault.limit, " indices: turn off include_last_offset if the rest are a bag, or ",
                  "set padded if they are padding");
  }
  const std::string rule =
      fault.kind == Fault::Kind::offset_falls
          ? concat("the offset before it is ", fault.limit)
          : concat("it must be from 0 to the number of indices, ", fault.limit);
  return concat("bad offset for ", table, ": offsets", place, ", but ", rule);
}

Fault FaultMailbox::take() {
  const std::atomic_ref count(posts);
  for (std::uint32_t latest = count; latest != taken; latest = count) {
    const Fault fault = slots[latest % 2];
    std::atomic_thread_fence(std::memory_order_acquire);
    if (count != latest) continue;  // The GPU may have come round to this slot again.
    std::atomic_ref(taken).store(latest);
    return fault;
  }
  return {};
}

}  // namespace tilewright::embedding
