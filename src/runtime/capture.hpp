// Living with the capture of CUDA graphs.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>

namespace tilewright::runtime {

/// Lifts, for this thread, the ban that any stream capture puts on calls that are no stream work.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The graph that `stream` is capturing, and all that is made from it, become owners of `object`.
/// The last of them lets go on a thread of CUDA's, where no CUDA call may be made.
void share_with_graph(cudaStream_t stream, std::shared_ptr<void> object);

}  // namespace tilewright::runtime
