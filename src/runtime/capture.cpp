#include "runtime/capture.hpp"

#include <tuple>
#include <utility>

#include "runtime/check.hpp"

namespace tilewright::runtime {

void share_with_graph([[maybe_unused]] cudaStream_t stream, std::shared_ptr<void> object) {
  using Share = std::shared_ptr<void>;
  auto share = std::make_unique<Share>(std::move(object));
#ifdef __HIP_PLATFORM_AMD__
  std::ignore = share.release();  // HIP 5.2's graphs can own nothing, so the object stays for good.
#else
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "query a stream");
  if (status != cudaStreamCaptureStatusActive) return;
  const auto destroy = [](void* dying) { delete static_cast<Share*>(dying); };
  cudaUserObject_t handle = nullptr;
  check(cudaUserObjectCreate(&handle, share.get(), +destroy, 1, cudaUserObjectNoDestructorSync),
        "give a graph an object");
  std::ignore = share.release();
  const cudaError_t retained = cudaGraphRetainUserObject(graph, handle);
  cudaUserObjectRelease(handle);
  check(retained, "give a graph an object");
#endif
}

}  // namespace tilewright::runtime
