// The stream that all of `bench` runs on, and ownership of CUDA objects.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace tilewright::cli {

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next launch would report it again.
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

[[nodiscard]] inline cudaStream_t stream() {
  static auto* const instance = [] {
    cudaStream_t created = nullptr;
    check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking));
    return created;
  }();
  return instance;
}

inline void synchronize() { check(cudaStreamSynchronize(stream())); }

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

}  // namespace tilewright::cli
