// One linear layer, y = relu(x W^T + bias), on the GPU if there is one and otherwise on the host.
#include <cuda_runtime.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <span>
#include <stdexcept>
#include <tilewright/tilewright.hpp>

namespace tw = tilewright;

namespace {

constexpr int tokens = 16, outputs = 512, inputs = 1024;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Managed memory lets the host fill and read what the GPU computes on.
std::shared_ptr<float[]> filled(tw::Device device, int count, float value) {
  if (device == tw::host) return std::make_shared<float[]>(count, value);
  float* data = nullptr;
  check(cudaMallocManaged(&data, count * sizeof(float)));
  std::fill_n(data, count, value);
  return {data, cudaFree};
}

bool run_layer(tw::Device device) {
  const auto x_data = filled(device, tokens * inputs, 0.5F);
  const auto w_data = filled(device, outputs * inputs, 0.25F);
  const auto bias_data = filled(device, outputs, -28);
  const auto y_data = filled(device, tokens * outputs, 0);

  const tw::Matrix x = tw::row_major(x_data.get(), tw::f32, tokens, inputs).on(device);
  const tw::Matrix w = tw::row_major(w_data.get(), tw::f32, outputs, inputs).on(device);
  const tw::Matrix y = tw::row_major(y_data.get(), tw::f32, tokens, outputs).on(device);
  const tw::Options options{.bias = tw::vector_of(bias_data.get(), tw::f32, outputs).on(device),
                            .activation = tw::Activation::relu};

  tw::linear(x, w.constant(), y, options);
  if (device != tw::host) check(cudaDeviceSynchronize());

  const tw::Explanation plan = tw::explain(x, w.transposed(), y, options);
  std::cout << "Ran " << plan.kernel << " on " << plan.device << ": y[0][0] = " << y_data[0]
            << '\n';
  return std::ranges::all_of(std::span(y_data.get(), tokens * outputs),
                             [](float value) { return value == inputs * 0.5F * 0.25F - 28; });
}

}  // namespace

int main() try {
  int gpus = 0;
  const bool has_gpu = cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0;
  return run_layer(has_gpu ? tw::gpu(0) : tw::host) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
