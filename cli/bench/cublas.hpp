// The peers: cuBLAS as most programs call it, and each candidate that cuBLASLt offers.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "bench/operands.hpp"

namespace tilewright::cli {

class Cublas {
 public:
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

  /// The file that `load` looks for.
  [[nodiscard]] static std::string library_file();

  /// Nothing if the library is not found.
  [[nodiscard]] static std::optional<Cublas> load(Device device);

  [[nodiscard]] std::string version() const;

  /// cublasGemmEx or its strided-batched form; for fp8, which they lack, cuBLASLt's first choice.
  /// Here and below, a call that cuBLAS refuses throws.
  [[nodiscard]] Call gemm(const Operands& operands) const;

  /// cublasLtMatmul with each algorithm that its heuristic proposes. There is at least one call.
  [[nodiscard]] std::vector<Call> candidates(const Operands& operands) const;

 private:
  struct Session;

  explicit Cublas(std::shared_ptr<const Session> session) : session_(std::move(session)) {}

  std::shared_ptr<const Session> session_;
};

}  // namespace tilewright::cli
