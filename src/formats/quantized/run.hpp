// Running passes over a quantised weight.
#pragma once

#include <initializer_list>
#include <vector>

#include "formats/quantized/fault.hpp"
#include "formats/quantized/job.hpp"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"

namespace tilewright::quantized {

/// Runs the passes in turn, and returns the first of all their faults.
[[nodiscard]] Fault::Rank run_on_host(std::initializer_list<Pass> passes, const Job& job);

/// The same on the current GPU. It waits for the stream.
[[nodiscard]] Fault::Rank run_on_gpu(std::initializer_list<Pass> passes, const Job& job,
                                     const LaunchContext& context);

/// For a pass that finds no faults, so that there is nothing to wait for.
void launch(Pass pass, const Job& job, const LaunchContext& context);

[[nodiscard]] std::vector<EntryPoint> pass_entry_points();

}  // namespace tilewright::quantized
