// NVIDIA's libraries. They are loaded at run time, so the program neither needs nor links them.
#pragma once

#include <library_types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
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
  /// A has a scale for each 128 columns of a row, and B for each block of 128 x 128.
  bool has_block_scales = false;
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

// What the two implementations share.

/// A loaded library. It stays loaded: CUDA libraries do not unload cleanly.
class SharedLibrary {
 public:
  /// Looks in the folders that TILEWRIGHT_PEER_PATH lists, on the system's path, in the toolkit
  /// that built this program, then in the NVIDIA packages of the user's Python.
  [[nodiscard]] static std::optional<SharedLibrary> find(const std::string& file);

  /// The same, but throws if there is none.
  [[nodiscard]] static SharedLibrary open(const std::string& file);

  /// Also finds the functions of the libraries that this one depends on.
  template <class Pointer>
  [[nodiscard]] Pointer function(const char* name) const {
    return reinterpret_cast<Pointer>(symbol(name));
  }

 private:
  explicit SharedLibrary(void* handle) : handle_(handle) {}

  [[nodiscard]] void* symbol(const char* name) const;

  void* handle_;
};

/// Declares a member with the name and type of a function in a header, found in member `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TILEWRIGHT_IMPORT(name) decltype(&::name) name = library.function<decltype(&::name)>(#name)

inline constexpr std::size_t baseline_workspace_bytes = std::size_t{32} << 20;

[[nodiscard]] constexpr cudaDataType cuda_type(DType dtype) {
  if (dtype == f16) return CUDA_R_16F;
  if (dtype == bf16) return CUDA_R_16BF;
  return dtype == e4m3 ? CUDA_R_8F_E4M3 : CUDA_R_32F;
}

/// A baseline that could not be prepared fails when it is run, as any other does.
[[nodiscard]] inline Call failing_call(const std::runtime_error& error) {
  return [error](int) { throw std::runtime_error(error); };
}

// Each throws if the library is missing or does not start.

[[nodiscard]] std::unique_ptr<Baseline> open_cublas(Device device);
[[nodiscard]] std::unique_ptr<Baseline> open_cusparselt();

}  // namespace tilewright::cli
