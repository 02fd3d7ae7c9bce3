#include "runtime/mailbox.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/capture.hpp"
#include "runtime/check.hpp"
#include "runtime/context.hpp"

namespace tilewright::runtime {
namespace {

/// Those that no call is using, by the context that their memory lives and dies with. A raised flag
/// means that the number has yet to be cleared.
class SpareSlots {
 public:
  std::optional<Mailbox::Slot> take(int device) {
    const std::scoped_lock lock(mutex_);
    std::vector<Mailbox::Slot>& slots = slots_[{device, context_id()}];
    if (slots.empty()) return std::nullopt;
    const Mailbox::Slot slot = slots.back();
    slots.pop_back();
    return slot;
  }

  void give(int device, Mailbox::Slot slot) {
    const std::scoped_lock lock(mutex_);
    slots_[{device, context_id()}].push_back(slot);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, std::uint64_t>, std::vector<Mailbox::Slot>> slots_;
};

SpareSlots& spare_slots() {
  static SpareSlots slots;
  return slots;
}

Mailbox::Slot new_slot() {
  const RelaxedCapture relaxed;
  void* largest = nullptr;
  void* flag = nullptr;
  check(cudaMalloc(&largest, sizeof(std::uint64_t)), "allocate GPU memory");
  check(cudaHostAlloc(&flag, sizeof(int), cudaHostAllocMapped), "allocate pinned memory");
  const Mailbox::Slot slot{static_cast<unsigned long long*>(largest), static_cast<int*>(flag)};
  *slot.flag = 1;
  return slot;
}

}  // namespace

void wait_for(Stream stream) {
  const RelaxedCapture relaxed;
  check(cudaStreamSynchronize(stream), "wait for the stream");
}

void clear(void* data, std::size_t bytes, Stream stream) {
  check(cudaMemsetAsync(data, 0, bytes, stream), "clear GPU memory");
}

void copy_to_host(void* to, const void* from, std::size_t bytes, Stream stream) {
  const RelaxedCapture relaxed;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy from the GPU");
  wait_for(stream);
}

Mailbox::Mailbox(int device, Stream stream) : device_(device), stream_(stream) {
  const std::optional<Slot> spare = spare_slots().take(device);
  slot_ = spare ? *spare : new_slot();
  if (std::exchange(*slot_.flag, 0) != 0) clear(slot_.largest, sizeof(std::uint64_t), stream);
}

std::uint64_t Mailbox::collect() {
  wait_for(stream_);
  std::uint64_t largest = 0;
  if (*slot_.flag != 0) copy_to_host(&largest, slot_.largest, sizeof(largest), stream_);
  spare_slots().give(device_, std::exchange(slot_, {}));
  return largest;
}

}  // namespace tilewright::runtime
