// The embedding kernels, as the host starts them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "embedding/plan.hpp"
#include "embedding/quantize.hpp"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"
#include "runtime/mailbox.hpp"

namespace tilewright::embedding {

[[nodiscard]] inline runtime::Grid grid_of(std::int64_t waves, int wave_width) {
  return {.blocks = ceil_div(waves, waves_a_block(wave_width)), .threads = block_threads};
}

// Forward.

void launch_pool(PoolParams params, const Sources& sources, const LaunchContext& context);
void launch_copy(CopyParams params, const Sources& sources, const LaunchContext& context);
void launch_max(const Job& job, const Grouping& grouping, const LaunchContext& context);
void launch_audit(const Job& job, const LaunchContext& context);

/// With a mailbox it first posts any `RowFlaw`, and then writes only if there was none.
void launch_quantize(const Quantizer& quantizer, runtime::Mailbox::Slot flaws,
                     const LaunchContext& context);

// Backward. `widest` is the greatest dim of any feature, and `are_aligned` says if all their rows
// are.

[[nodiscard]] std::size_t update_workspace_bytes(std::span<const Job> jobs, std::size_t tables,
                                                 int widest);

void launch_update(const Update& update, int widest, bool are_aligned,
                   const LaunchContext& context);

void launch_gradient(const Job& job, Gradient of, const Matrix& result, const Grouping& grouping,
                     const LaunchContext& context);

// For asking the runtime about their resources.

template <class Params>
[[nodiscard]] EntryPoint entry_point(const char* name, runtime::Kernel<Params> kernel) {
  return {name, reinterpret_cast<const void*>(kernel), block_threads};
}

[[nodiscard]] std::vector<EntryPoint> forward_entry_points();
[[nodiscard]] std::vector<EntryPoint> backward_entry_points();

}  // namespace tilewright::embedding
