// NVIDIA's libraries. They are loaded at run time, so the program neither needs nor links them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/timing/harness.hpp"
#include "common/product.hpp"

namespace tilewright::cli {

/// A product's operands. Scales and the bias are null if it has none.
struct GemmArguments {
  Product product;
  Device device;
  Replicas a;
  Replicas b;  ///< In a sparse product, with its zeros.
  void* d;
  const void* scale_a;
  const void* scale_b;
  float total_scale;
  const void* bias;
  int packed_copies;  ///< How many copies of a compressed weight to rotate through.
};

/// It must outlive its calls. A call throws if the library refuses the product.
class Baseline {
 public:
  virtual ~Baseline() = default;

  [[nodiscard]] virtual std::string version() const = 0;

  /// As most programs call the library. Empty if that has no such activation.
  [[nodiscard]] virtual Call usual_call(const GemmArguments& arguments) const = 0;

  /// One call for each algorithm that the library leaves to its caller to choose from.
  [[nodiscard]] virtual std::vector<Call> algorithms(const GemmArguments&) const { return {}; }
};

// A library that is missing or broken costs a comparison, not the run: these say so, and give null.

[[nodiscard]] std::unique_ptr<Baseline> load_cublas(Device device);
[[nodiscard]] std::unique_ptr<Baseline> load_cusparselt();

}  // namespace tilewright::cli
