#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>

namespace tilewright {

/// Calls `run(task)` for each task below `tasks`, on up to `worthwhile_threads` threads.
void for_each_task(std::int64_t tasks, double worthwhile_threads, const auto& run) {
  std::atomic<std::int64_t> next = 0;
  const auto work = [&] {
    for (std::int64_t task = next++; task < tasks; task = next++) run(task);
  };
  static const double cores = std::thread::hardware_concurrency();
  const auto threads =
      static_cast<int>(std::min({cores, static_cast<double>(tasks), worthwhile_threads}));
  std::vector<std::jthread> workers;
  try {
    for (int i = 1; i < threads; ++i) workers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
}

}  // namespace tilewright
