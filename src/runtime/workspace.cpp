#include "runtime/workspace.hpp"

#include <cstdint>
#include <map>
#include <mutex>

#include "runtime/capture.hpp"
#include "runtime/check.hpp"

namespace tilewright::runtime {
namespace {

/// The default pool gives its memory back at every synchronisation, and is not ours to configure.
/// A pool belongs to its GPU: it serves every context there, and outlasts them.
cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::scoped_lock lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (pool == nullptr) {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    check(cudaMemPoolCreate(&pool, &properties), "create a memory pool");
    std::uint64_t bytes_kept = 512 << 20;  // Enough to repack a vocabulary's weight.
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes_kept),
          "configure a memory pool");
  }
  return pool;
}

}  // namespace

Workspace::Workspace(std::size_t bytes, int device, Stream stream) : stream_(stream) {
  const RelaxedCapture relaxed;
  check(cudaMallocFromPoolAsync(&data_, bytes, pool_of(device), stream), "allocate workspace");
}

Workspace::~Workspace() {
  const RelaxedCapture relaxed;
  cudaFreeAsync(data_, stream_);
}

}  // namespace tilewright::runtime
