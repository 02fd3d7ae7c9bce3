// context.hpp, and the part of device.hpp that differs between CUDA and HIP.
#include "runtime/context.hpp"

#include "runtime/check.hpp"
#include "runtime/device.hpp"

namespace tilewright::runtime {

// HIP has one context for each GPU, and no kernel here has a cluster.

std::uint64_t context_id() { return current_device().value_or(0); }

std::uint64_t allocation_id(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

int largest_cluster(const std::function<EntryPoint()>&, int, Stream) { return 1; }

std::optional<int> owner_of(const void* pointer) {
  require_gpu();
  // Ordinary memory is an error to ROCm 5, and has no address on a GPU to later versions.
  hipPointerAttribute_t attributes{};
  const hipError_t status = hipPointerGetAttributes(&attributes, pointer);
  if (status == hipErrorInvalidValue) {
    hipGetLastError();
    return std::nullopt;
  }
  check(status, "look up a pointer");
  if (attributes.devicePointer == nullptr) return std::nullopt;
  return attributes.device;
}

// An AMD GPU asks for no such step.
void allow_all_shared_memory(const void*, const GpuProperties&) {}

DeviceScope::DeviceScope(int device, Stream) {
  const std::optional<int> current = current_device();
  if (current == device) return;
  check(hipSetDevice(device), "select the operands' GPU");
  previous_ = current;
}

DeviceScope::~DeviceScope() {
  if (previous_) hipSetDevice(*previous_);
}

}  // namespace tilewright::runtime
