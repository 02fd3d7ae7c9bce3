#include <algorithm>
#include <mutex>

#include "core/threads.hpp"
#include "formats/quantized/passes.hpp"
#include "formats/quantized/run.hpp"

namespace tilewright::quantized {

namespace {

/// Flattened, since calls would otherwise take most of the time.
[[gnu::flatten]] Fault::Rank run_items(Pass pass, const Job& shared, std::int64_t begin,
                                       std::int64_t end) {
  const Job job = shared;  // No store of a byte can change a copy, so it stays in registers.
  Fault::Rank first = Fault::none;
  for (std::int64_t item = begin; item < end; ++item) {
    first = std::max(first, run_item(pass, job, item));
  }
  return first;
}

}  // namespace

Fault::Rank run_on_host(std::initializer_list<Pass> passes, const Job& job) {
  constexpr std::int64_t most_tasks = 1024;
  constexpr double bytes_worth_a_thread = 5e4;
  const double threads = static_cast<double>(job.layout.bytes()) / bytes_worth_a_thread;
  std::mutex mutex;
  Fault::Rank first = Fault::none;
  for (const Pass pass : passes) {
    const std::int64_t items = job.items(pass), share = items / most_tasks + 1;
    for_each_task(ceil_div(items, share), threads, [&](std::int64_t task) {
      const Fault::Rank fault =
          run_items(pass, job, task * share, std::min(items, (task + 1) * share));
      const std::scoped_lock lock(mutex);
      first = std::max(first, fault);
    });
  }
  return first;
}

}  // namespace tilewright::quantized
