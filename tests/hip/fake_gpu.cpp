#include "fake_gpu.hpp"

#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <cstring>

namespace tilewright::test {

FakeGpu& fake_gpu() {
  static FakeGpu gpu;
  return gpu;
}

std::string_view FakeGpu::Kernel::code_object(std::string_view target) const {
  const char* next = bundle + std::strlen("__CLANG_OFFLOAD_BUNDLE__");
  const auto number = [&] {
    std::uint64_t value = 0;
    std::memcpy(&value, next, sizeof(value));
    next += sizeof(value);
    return value;
  };
  for (std::uint64_t left = number(); left > 0; --left) {
    const std::uint64_t offset = number(), size = number(), name_size = number();
    if (std::string_view(next, name_size).ends_with(target)) return {bundle + offset, size};
    next += name_size;
  }
  return {};
}

}  // namespace tilewright::test

using tilewright::test::fake_gpu;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

struct FatBinary {
  std::uint32_t magic, version;
  const char* bundle;
};

const char* __hipRegisterFatBinary(const FatBinary* binary) { return binary->bundle; }
void __hipUnregisterFatBinary(const char*) {}
void __hipRegisterFunction(const char* bundle, const void* function, const char*,
                           const char* symbol, int, void*, void*, void*, void*, int*) {
  fake_gpu().kernels[function] = {symbol, bundle};
}

hipError_t hipLaunchKernel(const void* function, dim3 blocks, dim3 threads, void**, std::size_t,
                           hipStream_t stream) {
  fake_gpu().launches.push_back(
      {fake_gpu().kernels.at(function).symbol, std::uint64_t{blocks.x} * threads.x, stream});
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = 1;
  return hipSuccess;
}

hipError_t hipGetDevice(int* device) {
  *device = 0;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  std::strcpy(properties->name, "AMD Instinct MI210");
  properties->major = 9;  // As an H100 has.
  properties->multiProcessorCount = 104;
  properties->maxSharedMemoryPerMultiProcessor = 64 << 10;
  properties->memoryBusWidth = 4096;
  properties->l2CacheSize = 8 << 20;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int) {
  constexpr int clock_khz = 1'600'000;
  *value = attribute == hipDeviceAttributeWarpSize ? 64 : clock_khz;
  if (attribute == hipDeviceAttributeMemoryClockRate) *value = 0;  // As some GPUs say.
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* pointer) {
  attributes->device = 0;
  attributes->devicePointer = const_cast<void*>(pointer);
  return hipSuccess;
}

hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
  *status = hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipMalloc(void** pointer, std::size_t bytes) {
  *pointer = std::malloc(bytes);
  return hipSuccess;
}

hipError_t hipFree(void* pointer) {
  std::free(pointer);
  return hipSuccess;
}

hipError_t hipHostMalloc(void** pointer, std::size_t bytes, unsigned) {
  return hipMalloc(pointer, bytes);
}

hipError_t hipHostFree(void* pointer) { return hipFree(pointer); }

hipError_t hipMemcpyAsync(void* to, const void* from, std::size_t bytes, hipMemcpyKind,
                          hipStream_t) {
  std::memcpy(to, from, bytes);
  return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t*, unsigned) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t) { return hipSuccess; }
hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode*) { return hipSuccess; }

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
