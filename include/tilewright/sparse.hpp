// 2:4 sparsity: a weight in which each group of four columns has at most two non-zeros in a row is
// packed once, and then multiplied as often as needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tilewright/explain.hpp"
#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright {
namespace sparse {

/// A non-owning view of a packed weight, as `pack` and `load` return it. Its `packed_bytes` bytes
/// describe themselves, and may be copied, moved between devices and saved as they are.
struct Weight {
  const void* data = nullptr;
  DType dtype = f16;
  std::int64_t rows = 0;  ///< N, the output features.
  std::int64_t cols = 0;  ///< K, before packing.
  Device device{};
  bool is_constant = false;

  /// The promise of `Matrix::constant`.
  [[nodiscard]] constexpr Weight constant() const {
    Weight view = *this;
    view.is_constant = true;
    return view;
  }
};

/// The size of a packed weight of f16, bf16 or e4m3.
[[nodiscard]] TILEWRIGHT_API std::size_t packed_bytes(DType dtype, std::int64_t rows,
                                                      std::int64_t cols);

/// Copies a weight of any type, keeping the two largest magnitudes of each group of four columns
/// and writing +0 for the rest. Ties go to the lower column, and NaN counts as the largest of all.
/// `pruned` may be the same view. On a GPU the call is asynchronous.
TILEWRIGHT_API void prune(const Matrix& weight, const Matrix& pruned, Stream stream = nullptr);

/// Writes `packed_bytes` bytes to the start of `storage`, which is on the weight's device and
/// aligned to 16 bytes. It never prunes: if a group has three non-zeros, it throws and writes
/// nothing. To find that out it waits for the stream, so a graph cannot capture it.
[[nodiscard]] TILEWRIGHT_API Weight pack(const Matrix& weight, std::span<std::byte> storage,
                                         Stream stream = nullptr);

/// Writes every element of `weight`. On a GPU the call is asynchronous.
TILEWRIGHT_API void unpack(const Weight& packed, const Matrix& weight, Stream stream = nullptr);

/// Checks every byte of what `pack` once wrote, and returns a view of it. `stored` is on `device`,
/// aligned to 16 bytes, and of the exact size. Like `pack`, it waits for the stream.
[[nodiscard]] TILEWRIGHT_API Weight load(std::span<const std::byte> stored, Device device = {},
                                         Stream stream = nullptr);

/// The time that `explain` predicts for the dense product, over that for the same with a 2:4
/// weight.
[[nodiscard]] TILEWRIGHT_API double speedup(const Query& query);

}  // namespace sparse

// Y[M,N] = X[M,K] W[N,K]^T for a packed weight. All three take the arguments of `linear`.

TILEWRIGHT_API void linear(const Matrix& x, const sparse::Weight& weight, const Matrix& y,
                           const Options& options = {});

[[nodiscard]] TILEWRIGHT_API std::size_t workspace_bytes(const Matrix& x,
                                                         const sparse::Weight& weight,
                                                         const Matrix& y,
                                                         const Options& options = {});

[[nodiscard]] TILEWRIGHT_API Explanation explain(const Matrix& x, const sparse::Weight& weight,
                                                 const Matrix& y, const Options& options = {});

}  // namespace tilewright
