#include "gpu/resident.hpp"

#include "gpu/capture.hpp"
#include "gpu/check.hpp"
#include "gpu/context.hpp"

namespace tilewright::runtime {

Resident::Resident(const void* from, std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "allocate GPU memory");
  data_ = {data, Free{allocation_id(data)}};
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  cudaError_t status = cudaMemcpyAsync(data, from, bytes, cudaMemcpyDefault, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  check(status, "copy to the GPU");
}

void Resident::Free::operator()(void* data) const {
  const RelaxedCapture relaxed;
  // If its context has gone, the address may be someone else's by now.
  if (allocation_id(data) == allocation) cudaFree(data);
}

}  // namespace tilewright::runtime
