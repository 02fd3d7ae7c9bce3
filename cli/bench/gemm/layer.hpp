// Times a transformer layer's products in turn. A kernel then follows one of another shape, as it
// does in a model and never does in the other suites.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/gemm/measure.hpp"

namespace tilewright::cli {

struct Layer {
  std::string model;
  std::vector<Product> products;  ///< In the order that they run in.

  [[nodiscard]] std::int64_t tokens() const { return products.front().m; }
  [[nodiscard]] double bytes() const;
  [[nodiscard]] std::string label() const;
};

/// Each time is of all the layer's products.
struct LayerResult {
  Layer layer;
  std::vector<std::string> kernels{};  ///< Ours, for each product.
  Timing ours{};
  Timing cublas{};
  Timing cublaslt{};

  [[nodiscard]] bool right() const { return !ours.failed(); }
};

/// Of some public models, at a few numbers of tokens. The host gets much narrower ones.
[[nodiscard]] std::vector<Layer> model_layers(Device device);

[[nodiscard]] LayerResult measure_layer(const Layer& layer, Device device,
                                        const Baselines& baselines);

}  // namespace tilewright::cli
