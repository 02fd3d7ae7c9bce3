// What belongs to a context, and not to its GPU. A GPU may have several, and a reset replaces one.
#pragma once

#include <cstdint>
#include <functional>

#include "runtime/entry_point.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::runtime {

/// Of this thread's current context. No other context ever has the same.
[[nodiscard]] std::uint64_t context_id();

/// Of the allocation that holds `pointer`, likewise. It is 0 once that has gone with its context.
[[nodiscard]] std::uint64_t allocation_id(const void* pointer);

/// The most blocks that a cluster may have in this stream: a green context has only some of the
/// GPU's SMs. It holds for every kernel; the driver is asked about `example` once for each context.
[[nodiscard]] int largest_cluster(const std::function<EntryPoint()>& example, int device,
                                  Stream stream);

}  // namespace tilewright::runtime
