#include "api/capture.hpp"

#include <tuple>
#include <utility>

#include "gpu/check.hpp"
#include "gpu/device.hpp"

namespace tilewright::inspect {

std::optional<std::uint64_t> capture_of(int device, Stream stream) {
  if (stream == nullptr) return std::nullopt;  // The legacy default stream cannot be captured.
  const runtime::DeviceScope scope(device);
  cudaStreamCaptureStatus status{};
  unsigned long long id = 0;
  runtime::check(cudaStreamGetCaptureInfo(stream, &status, &id), "query a stream");
  return status == cudaStreamCaptureStatusActive ? std::optional(id) : std::nullopt;
}

void share_with_graph(int device, Stream stream, std::shared_ptr<void> object) {
  using Share = std::shared_ptr<void>;
  const runtime::DeviceScope scope(device);
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  runtime::check(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "query a stream");
  auto share = std::make_unique<Share>(std::move(object));
  const auto destroy = [](void* dying) { delete static_cast<Share*>(dying); };
  cudaUserObject_t handle = nullptr;
  runtime::check(
      cudaUserObjectCreate(&handle, share.get(), +destroy, 1, cudaUserObjectNoDestructorSync),
      "give a graph an object");
  std::ignore = share.release();
  runtime::check(cudaGraphRetainUserObject(graph, handle, 1, cudaGraphUserObjectMove),
                 "give a graph an object");
}

}  // namespace tilewright::inspect
