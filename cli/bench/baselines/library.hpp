// What the baselines share.
#pragma once

#include <library_types.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "bench/baselines/baseline.hpp"

namespace tilewright::cli {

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
