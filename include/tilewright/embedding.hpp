// Table-batched embeddings: rows of many tables are looked up and pooled in one launch, and trained
// by a backward pass that has the update fused in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/view.hpp"

namespace tilewright {
namespace embedding {

/// How a row is stored. A quantised value is `code * scale + bias`, with unsigned codes; of two
/// 4-bit codes, the even column's is the low one.
enum class Format : std::uint8_t {
  f32,
  f16,
  bf16,
  fbgemm_int8,  ///< An f16 scale, an f16 bias, the codes, and padding to 16 bytes.
  fbgemm_int4,  ///< The same.
  torch_int8,   ///< The codes, an f32 scale and an f32 bias.
  torch_int4,   ///< The codes, an f16 scale and an f16 bias.
};

/// The size of a row of `dim` values, padding included.
[[nodiscard]] TILEWRIGHT_API std::int64_t row_bytes(Format format, std::int64_t dim);

/// A non-owning view of a table. `quantize` and `update` write through it.
struct Table {
  const void* data = nullptr;
  Format format = Format::f32;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  std::int64_t row_stride_bytes = 0;  ///< If 0, `row_bytes`.
  Device device{};
  float* moments = nullptr;  ///< Row-wise Adagrad's state: one value a row, which starts at 0.
};

/// Writes each row of `values` (f32, f16 or bf16) to a table with a quantised format. A row's least
/// and greatest values set its bias and scale. On a GPU the call is asynchronous.
TILEWRIGHT_API void quantize(const Matrix& values, const Table& table, Stream stream = nullptr);

/// A non-owning view of contiguous signed integers.
struct Integers {
  const void* data = nullptr;
  int bits = 32;  ///< 32 or 64.
  std::int64_t size = 0;
  Device device{};

  [[nodiscard]] constexpr Integers on(Device where) const { return {data, bits, size, where}; }
};

[[nodiscard]] constexpr Integers integers(const std::int32_t* data, std::int64_t size) {
  return {data, 32, size};
}

[[nodiscard]] constexpr Integers integers(const std::int64_t* data, std::int64_t size) {
  return {data, 64, size};
}

/// The rows that B samples ask of F features. The bag of feature f and sample b is
/// `indices[offsets[f * B + b]]` up to the start of the next.
struct Bags {
  Integers indices;                 ///< Rows of the feature's table.
  Integers offsets;                 ///< F * B + 1 of them.
  std::optional<Vector> weights{};  ///< In f32: a factor for each index.
};

enum class Pooling : std::uint8_t {
  sum,
  mean,  ///< The sum over the bag's length, with or without weights. An empty bag gives zeros.
  none,  ///< A row of output for each index. The features must have one dim.
};

struct Options {
  std::span<const int> feature_table{};  ///< Each feature's table. If empty, feature f has table f.
  Pooling pooling = Pooling::sum;
  /// Each call first checks its indices and offsets, and throws before it writes anything. It waits
  /// for the stream to do so, so a graph cannot capture it.
  bool strict = false;
};

struct LookupOptions {
  std::string_view kernel{};  ///< Forces one of the candidates that `explain` lists.
  Stream stream = nullptr;
};

enum class Optimizer : std::uint8_t {
  sgd,              ///< w -= lr g
  rowwise_adagrad,  ///< m += mean(g^2), then w -= lr g / (sqrt(m) + eps)
};

struct UpdateOptions {
  Optimizer optimizer = Optimizer::sgd;
  float lr = 0.01F;
  float eps = 1e-8F;
  std::uint64_t seed = 0;            ///< 16-bit tables round at random. Give each step its own.
  std::span<std::byte> workspace{};  ///< If empty, scratch memory is allocated in stream order.
  Stream stream = nullptr;
};

/// How a lookup runs.
struct Explanation {
  std::string kernel;
  std::vector<std::string> candidates;  ///< All that can run it, the choice first.
  std::vector<int> lanes;               ///< How many share a row, for each feature.
};

}  // namespace embedding

/// A set of the caller's tables, which must outlive it, as it must outlive the work and the graphs
/// that use it. On a GPU every call but `check` is asynchronous, and can be captured in a graph.
///
/// A bad index adds nothing to its bag, and a bag whose offsets fall or lie outside the indices is
/// empty. Both are recorded for `check`. Offsets that fall, or over eight in a row that lie
/// outside, can make any call but a pooled lookup skip other bags too.
class TILEWRIGHT_API EmbeddingTables {
 public:
  explicit EmbeddingTables(std::span<const embedding::Table> tables,
                           const embedding::Options& options = {});
  EmbeddingTables(EmbeddingTables&&) noexcept;
  EmbeddingTables& operator=(EmbeddingTables&&) noexcept;
  ~EmbeddingTables();

  /// The columns of the output: the features' dims added up, or their one dim without pooling.
  [[nodiscard]] std::int64_t output_dim() const;

  /// Sums in f32 and rounds once. `output` is f32, f16 or bf16, with a row for each sample and the
  /// features side by side. Without pooling it has a row for each index, of zeros if no bag has it.
  void lookup(const embedding::Bags& bags, const Matrix& output,
              const embedding::LookupOptions& options = {}) const;

  /// Takes the gradient of `lookup`'s output, sums all that reaches a row in a fixed order, and
  /// updates that row once. The tables must not be quantised.
  void update(const embedding::Bags& bags, const Matrix& gradient,
              const embedding::UpdateOptions& options = {}) const;

  /// Writes the gradient of each index's weight, in f32. Call it before `update` changes the rows.
  void weights_gradient(const embedding::Bags& bags, const Matrix& gradient, const Vector& result,
                        Stream stream = nullptr) const;

  /// The scratch memory that `update` needs. It does not depend on the number of rows.
  [[nodiscard]] std::size_t workspace_bytes(const embedding::Bags& bags) const;

  /// Waits for the stream. If a call has met a bad offset or index since the last check, throws an
  /// error that names the table, position and value of the one with the lowest position in any
  /// call. Offsets come before indices.
  void check(Stream stream = nullptr) const;

  /// Says what `lookup` would do. It uses the sizes alone.
  [[nodiscard]] embedding::Explanation explain(const embedding::Bags& bags) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
