// Quantised weights: a weight is quantised or packed once, and then multiplied as it is stored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tilewright/explain.hpp"
#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/scheme.hpp"
#include "tilewright/view.hpp"

namespace tilewright {
namespace quantized {

/// All that a stored weight's header says.
struct Shape {
  Scheme scheme{};
  DType dtype = f16;      ///< Of the dense weight that it stands for: f16, bf16 or f32.
  std::int64_t rows = 0;  ///< N, the output features.
  std::int64_t cols = 0;  ///< K.
  std::optional<std::int64_t> experts{};  ///< E, if it is a stack [E, N, K].
  /// Columns of zeros that fill up the groups of a reordered weight, if their sizes are uneven.
  std::int64_t filler_cols = 0;

  friend constexpr bool operator==(const Shape&, const Shape&) = default;
};

/// A non-owning view of a packed weight. Its `packed_bytes` bytes describe themselves, and may be
/// copied, moved between devices and saved as they are.
struct Weight {
  const void* data = nullptr;
  Shape shape{};
  Device device{};
  bool is_constant = false;

  /// The promise of `Matrix::constant`.
  [[nodiscard]] constexpr Weight constant() const {
    Weight view = *this;
    view.is_constant = true;
    return view;
  }
};

/// The parts of a weight as checkpoints have them: contiguous, row-major arrays on one device. G is
/// the number of groups in a row, the last of which may be short.
struct Codes {
  Shape shape{};  ///< Its `filler_cols` are worked out from `groups`.
  /// [E, N, K], one to a byte: unsigned integers, or the bits of e4m3 or e2m1.
  const std::uint8_t* codes = nullptr;
  /// [E, N, G] of the scheme's type, or bytes for fp4. With fp8_block, [E, ceil(N / 128), G].
  const void* scales = nullptr;
  const std::uint8_t* zero_points = nullptr;  ///< [E, N, G], if the scheme has them.
  const float* global_scales = nullptr;       ///< [E, N], which multiply. For nvfp4 alone.
  const std::int32_t* groups = nullptr;       ///< [E, K]: each column's, if it is reordered.
  std::int64_t group_count = 0;               ///< G, likewise. It otherwise follows from K.
  Device device{};
};

[[nodiscard]] TILEWRIGHT_API std::size_t packed_bytes(const Shape& shape);

/// With the filler that its groups need. If it is reordered, this waits for the stream.
[[nodiscard]] TILEWRIGHT_API Shape shape_of(const Codes& codes, Stream stream = nullptr);

// The next three check their input first, and write nothing if they throw. For that they wait for
// the stream, so a graph cannot capture them. Storage is on the input's device, and aligned to 16
// bytes. The host and a GPU write the same bytes.

/// Rounds a weight to nearest. Its batch is the experts, if `shape` has any.
[[nodiscard]] TILEWRIGHT_API Weight quantize(const Matrix& weight, const Shape& shape,
                                             std::span<std::byte> storage, Stream stream = nullptr);

/// Keeps every code, scale and zero point exactly.
[[nodiscard]] TILEWRIGHT_API Weight pack(const Codes& codes, std::span<std::byte> storage,
                                         Stream stream = nullptr);

/// Checks every byte of what was once written, which `stored` holds exactly.
[[nodiscard]] TILEWRIGHT_API Weight load(std::span<const std::byte> stored, Device device = {},
                                         Stream stream = nullptr);

/// Writes the values, rounded to f32 and then to the type of `weight`: f16, bf16 or f32. On a GPU
/// the call is asynchronous.
TILEWRIGHT_API void unpack(const Weight& packed, const Matrix& weight, Stream stream = nullptr);

/// G, as `Codes` has it. If the weight is reordered, this waits for the stream.
[[nodiscard]] TILEWRIGHT_API std::int64_t group_count(const Weight& packed,
                                                      Stream stream = nullptr);

/// The inverse of `pack`: writes the arrays of `codes`, which has the weight's shape and group
/// count. A group with no columns gets zero bytes. This waits for the stream.
TILEWRIGHT_API void unpack_codes(const Weight& packed, const Codes& codes, Stream stream = nullptr);

}  // namespace quantized

// Y[M,N] = X[M,K] W[N,K]^T for a quantised weight. X is f16, bf16 or f32, whatever the weight's
// `dtype`. All three take the arguments of `linear`.

TILEWRIGHT_API void linear(const Matrix& x, const quantized::Weight& weight, const Matrix& y,
                           const Options& options = {});

[[nodiscard]] TILEWRIGHT_API std::size_t workspace_bytes(const Matrix& x,
                                                         const quantized::Weight& weight,
                                                         const Matrix& y,
                                                         const Options& options = {});

[[nodiscard]] TILEWRIGHT_API Explanation explain(const Matrix& x, const quantized::Weight& weight,
                                                 const Matrix& y, const Options& options = {});

}  // namespace tilewright
