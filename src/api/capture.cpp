#include "api/internal.hpp"

#include <utility>

#include "runtime/capture.hpp"
#include "runtime/check.hpp"
#include "runtime/device.hpp"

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
  const runtime::DeviceScope scope(device, stream);
  runtime::share_with_graph(stream, std::move(object));
}

}  // namespace tilewright::inspect
