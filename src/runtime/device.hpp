// Which GPUs there are, and which one a call runs on.
#pragma once

#include <optional>
#include <vector>

#include "core/gpu.hpp"
#include "runtime/entry_point.hpp"
#include "tilewright/matmul.hpp"

struct CUctx_st;

namespace tilewright::runtime {

/// Throws if there is no driver or no GPU.
void require_gpu();

/// This thread's current GPU; nothing if there is no driver or no GPU. Throws if the driver is too
/// old for this build.
[[nodiscard]] std::optional<int> current_device();

/// Every GPU that this process sees. Throws if there is none.
[[nodiscard]] const std::vector<GpuProperties>& gpus();

/// With the architecture whose kernels it can run (architecture.hpp). Throws if there is no such
/// GPU, or if the build has no code for it. The reference stays valid.
[[nodiscard]] const GpuProperties& properties_of(int device);

/// Of this thread's current GPU. Throws if there is none.
[[nodiscard]] GpuProperties current_properties();

/// The threads that run in step on this GPU, as a warp or a wave: 32 or 64.
[[nodiscard]] int wave_width(int device);

/// The GPU that `pointer` belongs to; nothing if it is ordinary host memory.
[[nodiscard]] std::optional<int> owner_of(const void* pointer);

/// Whether work on this stream is being recorded into a graph.
[[nodiscard]] bool is_capturing(Stream stream);

/// Registers a thread of the kernel `entry_point`, as built for the current GPU.
[[nodiscard]] int registers_of(const void* entry_point);

/// Of a kernel as it is built for `gpu`, which must be current.
[[nodiscard]] Resources resources_of(const EntryPoint& kernel, const GpuProperties& gpu);

/// A kernel must opt in to large shared memory, once in each context. `gpu` must be current.
void allow_all_shared_memory(const void* kernel, const GpuProperties& gpu);

/// Makes a GPU current for a scope, in the stream's context. For a default stream, a context that
/// the caller has on that GPU is kept.
class DeviceScope {
 public:
  explicit DeviceScope(int device, Stream stream = nullptr);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
#ifdef __HIP_PLATFORM_AMD__
  std::optional<int> previous_;
#else
  std::optional<CUctx_st*> previous_;
#endif
};

}  // namespace tilewright::runtime
