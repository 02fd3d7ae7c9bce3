#include "support/finish.hpp"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <thread>

namespace tilewright::test {
namespace {

using Describe = std::function<std::string()>;

[[noreturn]] void give_up(const char* cause, const Describe& describe_work) {
  std::cout << "The GPU is lost: " << cause << ".\n";
  if (describe_work) std::cout << "It was running " << describe_work();
  std::cout.flush();
  std::_Exit(EXIT_FAILURE);
}

// Polling the stream would need no thread, but tools report "not ready" as a failed call.
class Watchdog {
 public:
  void watch(const Describe& work) {
    const std::scoped_lock lock(mutex_);
    seconds_waited_[&work] = 0;
  }

  void release(const Describe& work) {
    const std::scoped_lock lock(mutex_);
    seconds_waited_.erase(&work);
  }

 private:
  void patrol(const std::stop_token& stop) {
    std::condition_variable_any timer;
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      timer.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
      for (auto& [work, seconds] : seconds_waited_) {
        if (++seconds > 30) give_up("a kernel hangs", *work);
      }
    }
  }

  std::mutex mutex_;
  std::map<const Describe*, int> seconds_waited_;
  std::jthread thread_{[this](const std::stop_token& stop) { patrol(stop); }};
};

}  // namespace

void finish(cudaStream_t stream, const Describe& describe_work) {
  static Watchdog watchdog;
  watchdog.watch(describe_work);
  const cudaError_t status = cudaStreamSynchronize(stream);
  watchdog.release(describe_work);
  if (status != cudaSuccess) give_up(cudaGetErrorString(status), describe_work);
}

}  // namespace tilewright::test
