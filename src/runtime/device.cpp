#include "runtime/device.hpp"

#include <algorithm>
#include <vector>

#include "runtime/architecture.hpp"
#include "runtime/check.hpp"

namespace tilewright::runtime {
namespace {

struct Census {
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
};

const Census& census() {
  static const Census result;
  return result;
}

GpuProperties query(int device) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    // Not every GPU has each of these.
    if (cudaDeviceGetAttribute(&value, which, device) != cudaSuccess) cudaGetLastError();
    return value;
  };
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "query the GPU");
  // Memory moves data on both edges of its clock, which is given in kHz.
  const double transfers_per_ns = 2 * attribute(cudaDevAttrMemoryClockRate) / 1e6;
  return completed({.name = properties.name,
                    .architecture = 10 * properties.major + properties.minor,
                    .sm_count = properties.multiProcessorCount,
                    .shared_bytes_per_sm = static_cast<int>(properties.sharedMemPerMultiprocessor),
                    .clock_ghz = attribute(cudaDevAttrClockRate) / 1e6,
                    .memory_gb_per_s = transfers_per_ns * properties.memoryBusWidth / 8,
                    .cache_bytes = properties.l2CacheSize});
}

cudaFuncAttributes attributes_of(const void* kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "query a kernel");
  return attributes;
}

}  // namespace

void require_gpu() {
  const cudaError_t status = census().status;
  if (status == cudaSuccess) return;
  if (is_version_mismatch(status)) fail(status, "use the GPU");
  fail(status, "find a GPU (views of host memory need .on(tilewright::host))");
}

std::optional<int> current_device() {
  if (census().status != cudaSuccess && !is_version_mismatch(census().status)) return std::nullopt;
  require_gpu();
  int device = 0;
  check(cudaGetDevice(&device), "get the current GPU");
  return device;
}

const std::vector<GpuProperties>& gpus() {
  require_gpu();
  static const std::vector<GpuProperties> all = [] {
    std::vector<GpuProperties> found(census().count);
    for (int i = 0; i < census().count; ++i) found[i] = query(i);
    return found;
  }();
  return all;
}

const GpuProperties& properties_of(int device) {
  static const std::vector<GpuProperties> usable = [] {
    std::vector<GpuProperties> all = gpus();
    for (GpuProperties& gpu : all) gpu.architecture = usable_architecture(gpu.architecture);
    return all;
  }();
  if (device >= census().count) {
    reject("there is no GPU ", device, ": this process sees ", census().count);
  }
  if (usable[device].architecture == 0) throw_unbuilt(gpus()[device]);
  return usable[device];
}

GpuProperties current_properties() { return gpus().at(current_device().value_or(0)); }

int wave_width(int device) {
  require_gpu();
  int width = 0;
  check(cudaDeviceGetAttribute(&width, cudaDevAttrWarpSize, device), "query the GPU");
  return width;
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status{};
  check(cudaStreamIsCapturing(stream, &status), "query the stream");
  return status != cudaStreamCaptureStatusNone;
}

int registers_of(const void* entry_point) { return attributes_of(entry_point).numRegs; }

Resources resources_of(const EntryPoint& kernel, const GpuProperties& gpu) {
  const cudaFuncAttributes attributes = attributes_of(kernel.function);
  const auto declared = static_cast<int>(attributes.sharedSizeBytes);
  const int dynamic = std::max(0, kernel.shared_bytes - declared);
  if (dynamic > 0) allow_all_shared_memory(kernel.function, gpu);
  int blocks = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel.function, kernel.threads,
                                                      dynamic),
        "query a kernel's occupancy");
  return {.registers = attributes.numRegs,
          .shared_bytes = declared + dynamic,
          .local_bytes = static_cast<int>(attributes.localSizeBytes),
          .blocks_per_sm = blocks};
}

}  // namespace tilewright::runtime
