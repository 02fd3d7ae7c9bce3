// context.hpp, and the part of device.hpp that differs between CUDA and HIP.
#include "runtime/context.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "runtime/capture.hpp"
#include "runtime/check.hpp"
#include "runtime/device.hpp"
#include "runtime/driver.hpp"

namespace tilewright::runtime {
namespace {

struct Driver {
  PFN_cuCtxGetCurrent_v4000 get_current = driver_function<decltype(get_current)>("cuCtxGetCurrent");
  PFN_cuCtxSetCurrent_v4000 set_current = driver_function<decltype(set_current)>("cuCtxSetCurrent");
  PFN_cuCtxGetId_v12000 get_id = driver_function<decltype(get_id)>("cuCtxGetId");
  PFN_cuStreamGetCtx_v9020 get_context = driver_function<decltype(get_context)>("cuStreamGetCtx");
  PFN_cuPointerGetAttribute_v4000 get_attribute =
      driver_function<decltype(get_attribute)>("cuPointerGetAttribute");
  /// Null in a driver that has no green contexts.
  PFN_cuStreamGetGreenCtx_v12040 get_green =
      driver_version() < 12040 ? nullptr
                               : driver_function<decltype(get_green)>("cuStreamGetGreenCtx", 12040);
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  driver().get_current(&context);
  return context;
}

/// These stand for a stream of whichever context is current.
bool is_default(Stream stream) {
  return stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
}

CUcontext context_of(Stream stream) {
  if (is_default(stream)) return current_context();
  CUcontext context = nullptr;
  if (const CUresult result = driver().get_context(stream, &context); result != CUDA_SUCCESS) {
    fail(static_cast<cudaError_t>(result), "find the stream's context");
  }
  return context;
}

/// 0 if the context is null or has been destroyed.
std::uint64_t id_of(CUcontext context) {
  unsigned long long id = 0;
  return context != nullptr && driver().get_id(context, &id) == CUDA_SUCCESS ? id + 1 : 0;
}

bool is_green(Stream stream) {
  CUgreenCtx green = nullptr;
  if (driver().get_green != nullptr) driver().get_green(stream, &green);
  return green != nullptr;
}

int ask_largest_cluster(const EntryPoint& example, int device, Stream stream) {
  const RelaxedCapture relaxed;
  const void* kernel = example.function;
  allow_all_shared_memory(kernel, properties_of(device));
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "query a kernel");
  // At worst, each block takes a whole SM.
  const cudaLaunchConfig_t config{
      .gridDim = dim3(1),
      .blockDim = dim3(example.threads),
      .dynamicSmemBytes = static_cast<std::size_t>(attributes.maxDynamicSharedSizeBytes),
      .stream = stream};
  int blocks = 0;
  check(cudaOccupancyMaxPotentialClusterSize(&blocks, kernel, &config),
        "query the size of clusters");
  return std::max(blocks, 1);
}

}  // namespace

std::uint64_t context_id() { return id_of(current_context()); }

std::uint64_t allocation_id(const void* pointer) {
  unsigned long long id = 0;
  const CUresult result = driver().get_attribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                                 reinterpret_cast<CUdeviceptr>(pointer));
  return result == CUDA_SUCCESS ? id + 1 : 0;
}

// Here and below, threads repeat the work harmlessly rather than share a lock.
int largest_cluster(const std::function<EntryPoint()>& example, int device, Stream stream) {
  thread_local std::map<std::pair<std::uint64_t, int>, int> known;
  const auto key = [&] { return std::pair(id_of(context_of(stream)), device); };
  if (const auto found = known.find(key()); found != known.end()) return found->second;
  const DeviceScope scope(device, stream);
  if (!known.contains(key())) {
    const int blocks = ask_largest_cluster(example(), device, stream);
    known.emplace(key(), blocks);
  }
  return known.at(key());
}

std::optional<int> owner_of(const void* pointer) {
  require_gpu();
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "look up a pointer");
  if (attributes.type == cudaMemoryTypeUnregistered) return std::nullopt;
  return attributes.device;
}

void allow_all_shared_memory(const void* kernel, const GpuProperties& gpu) {
  thread_local std::set<std::pair<const void*, std::uint64_t>> allowed;
  if (allowed.contains({kernel, context_id()})) return;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  const int bytes = gpu.max_shared_bytes_per_block() - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
        "raise a kernel's shared memory limit");
  // An SM changes its split of L1 and shared memory only when idle, which would stop the next
  // launch from moving in beside this one.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "set a kernel's shared memory carve-out");
  allowed.insert({kernel, context_id()});  // Loading the kernel may have made the context.
}

DeviceScope::DeviceScope(int device, Stream stream) {
  auto* const current = current_context();
  auto* const wanted = context_of(stream);
  // A green context may be current in only one thread, and the primary one serves its streams.
  if (wanted != current && !is_green(stream)) {
    driver().set_current(wanted);
    previous_ = current;
  }
  // A new thread has a current device but no context, which the tensor-map encoder needs.
  if (wanted != nullptr && (wanted == current || previous_)) {
    const std::optional<int> found = current_device();
    if (found == device) return;
    if (!is_default(stream)) {
      driver().set_current(current);
      reject("the stream belongs to GPU ", found.value_or(0), ", but the operands are on GPU ",
             device);
    }
  }
  check(cudaSetDevice(device), "select the operands' GPU");
  previous_ = current;
}

DeviceScope::~DeviceScope() {
  // Setting the previous device instead would create a context there, if it had none.
  if (previous_) driver().set_current(*previous_);
}

}  // namespace tilewright::runtime
