// When the TMA kernel asks for its weight. None of this changes a result.
//
// Between one launch's last load and the next launch's first, memory would idle for over two
// microseconds. So the next launch starts early, by PDL, and fills that gap. Memory serves requests
// roughly in order, so until the previous kernel ends it asks for no more than memory can deliver:
// a deep queue of its requests would hold up the very kernel that it is waiting for.
#pragma once

#include "gemm/scheduler/split_scheduler.hpp"
#include "gemm/sm90_skinny/layout.hpp"
#include "select/family.hpp"

namespace tilewright::sm90_skinny {

struct Pacing {
  /// Lines that go to L2 with a block's first instructions, before any barrier or tensor map is
  /// ready: `head_rows` rows of the weight as it is stored, and 2^`head_shift` lines of each.
  int head_rows;
  int head_shift;

  // Until the previous kernel ends:
  int early_steps;        ///< Loaded into the stages, which only a constant weight allows...
  int early_window;       ///< ...with at most this many in flight.
  int prefetch_steps;     ///< Then brought into L2...
  int prefetch_interval;  ///< ...one every so many cycles.

  // The next launch may start once every block...
  int trigger_step;    ///< ...is about to load this step...
  int trigger_cycles;  ///< ...or has run this long since the previous kernel ended.
};

[[nodiscard]] Pacing pacing_of(const Config& config, const Product& product,
                               const SplitScheduler& scheduler, const Layout& layout,
                               const GpuProperties& gpu);

/// The shared memory to ask for, which may be more than the layout needs.
///
/// An SM draws only about its own share of the memory's bandwidth. But a launch that starts early
/// goes wherever room appears, which can be two blocks to one SM and none to the next. A long
/// launch with a block for each SM cannot afford that, so each of its blocks takes over half of
/// one.
[[nodiscard]] int shared_bytes_of(const Config& config, const SplitScheduler& scheduler,
                                  const Layout& layout, const GpuProperties& gpu);

}  // namespace tilewright::sm90_skinny
