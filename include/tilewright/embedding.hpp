// Table-batched embeddings: rows of many tables are looked up and pooled in one launch, and trained
// by one fused, deterministic update.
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
  std::int64_t row_stride_bytes = 0;  ///< If 0, `row_bytes`. It may leave out a row's padding.
  Device device{};
  float* moments = nullptr;  ///< `Trained::moments`, for an update that does not list its tables.
  /// A row that gets no gradient, and that a bag neither pools nor counts. Without pooling it is
  /// copied like any other.
  std::optional<std::int64_t> padding_index{};
};

/// Writes each row of `values` (f32, f16 or bf16) to a table with a quantised format. A row's least
/// and greatest values set its bias and scale. If a row has a NaN, an infinity or a range that the
/// format cannot hold, it throws an error that names the row, and writes nothing. On a GPU it waits
/// for the stream to find that out. A graph cannot wait, and so makes such a row NaN.
TILEWRIGHT_API void quantize(const Matrix& values, const Table& table, Stream stream = nullptr);

/// A non-owning view of signed integers. Element i is `data[i * stride]`.
struct Integers {
  const void* data = nullptr;
  int bits = 32;  ///< 32 or 64.
  std::int64_t size = 0;
  Device device{};
  std::int64_t stride = 1;

  [[nodiscard]] constexpr Integers on(Device where) const {
    return {data, bits, size, where, stride};
  }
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
  Integers offsets{};               ///< F * B + 1 of them, or F * B without the last.
  std::optional<Vector> weights{};  ///< In f32, f16 or bf16: a factor for each index.
  bool include_last_offset = true;  ///< If not, the last bag ends with the indices.
  bool padded = false;              ///< Indices that are in no bag are ignored, and no fault.
  /// In place of offsets: the indices are so many bags, F * B, of one length.
  std::optional<std::int64_t> count{};
  /// For max pooling: the position in `indices` that each element of the output came from, or -1,
  /// row by row. `lookup` writes it if it is given, and the gradients need it.
  std::span<std::int32_t> argmax{};
};

/// An empty bag gives zeros.
enum class Pooling : std::uint8_t {
  sum,
  mean,  ///< The sum over the bag's length, with or without weights.
  none,  ///< A row of output for each index. The features must have one dim.
  max,   ///< Of each column. The first of equal values gets the gradient. It takes no weights.
};

struct Options {
  std::span<const int> feature_table{};  ///< Each feature's table. If empty, feature f has table f.
  Pooling pooling = Pooling::sum;
  /// On a GPU too, each call first checks its indices and offsets, and throws before it writes
  /// anything. It waits for the stream to do so, so a graph cannot capture it.
  bool strict = false;
  /// An index outside its table is no fault, and is left out as padding is. Without pooling it
  /// gives zeros. Bad offsets are still faults.
  bool skip_bad_indices = false;
};

struct LookupOptions {
  std::string_view kernel{};  ///< Forces one of the candidates that `explain` lists.
  Stream stream = nullptr;
};

/// The bags of one lookup, and the gradient of its output.
struct Batch {
  Bags bags;
  Matrix gradient;
};

/// Only the rows that a bag asks for, and their moments, change.
enum class Optimizer : std::uint8_t {
  sgd,              ///< w -= lr g
  rowwise_adagrad,  ///< m += mean(g^2), then w -= lr g / (sqrt(m) + eps)
  adam,             ///< As torch.optim.SparseAdam.
};

/// A table to update, with its optimiser's state. That is on the table's device, and starts at 0.
struct Trained {
  int table = 0;
  /// Of the squared gradient: one for each row with Adagrad, and `rows * dim` with Adam.
  std::span<float> moments{};
  std::span<float> first_moments{};  ///< Adam's running mean of the gradient: `rows * dim`.
  /// The steps so far, which the update reads and advances. The count joins `seed`, so each replay
  /// of a graph rounds anew. Adam needs it. Tables may share one.
  std::int64_t* step = nullptr;
};

/// The pointers are to single values on the tables' device, which are read when the update runs.
struct UpdateOptions {
  Optimizer optimizer = Optimizer::sgd;
  float lr = 0.01F;
  float eps = 1e-8F;
  /// 16-bit tables round at random. Without a step count, give each step its own.
  std::uint64_t seed = 0;
  std::span<std::byte> workspace{};  ///< If empty, scratch memory is allocated in stream order.
  Stream stream = nullptr;
  std::span<const Trained> tables{};  ///< Each at most once. If empty, all of them.
  double beta1 = 0.9;
  double beta2 = 0.999;
  const float* device_lr = nullptr;        ///< In place of `lr`.
  const float* gradient_factor = nullptr;  ///< Undoes a loss scale, or clips.
  const float* found_inf = nullptr;        ///< Unless it is 0, nothing changes, not even a count.
};

struct NormOptions {
  std::span<const int> tables{};           ///< Each at most once. If empty, all of them.
  const float* gradient_factor = nullptr;  ///< As for an update. It applies before the squaring.
  std::span<std::byte> workspace{};
  Stream stream = nullptr;
};

/// How a lookup runs.
struct Explanation {
  std::string kernel;
  std::vector<std::string> candidates;  ///< All that can run it, the choice first.
  std::vector<int> lanes;               ///< How many share a row, for each feature.
};

}  // namespace embedding

/// A set of the caller's tables, which must outlive the work and the graphs that use them. The set
/// itself need not. On a GPU every call but `check` is asynchronous, and can be captured in a
/// graph.
///
/// An index outside its table is a *fault*, as are offsets that fall, lie outside the indices or
/// leave some out. On the host the call throws before it writes anything. On a GPU that bag's
/// output is NaN, an update changes nothing, and the first call after the GPU has met the fault
/// throws in place of running, unless it is being captured. None of that waits for the GPU.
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

  /// Takes one step: sums all that the batches bring to a row, in a fixed order, and updates that
  /// row once. The updated tables must not be quantised. If it throws, no table has changed.
  void update(std::span<const embedding::Batch> batches,
              const embedding::UpdateOptions& options = {}) const;

  /// The same, for one batch.
  void update(const embedding::Bags& bags, const Matrix& gradient,
              const embedding::UpdateOptions& options = {}) const;

  /// Writes for each table the sum of the squares of the gradient that `update` would apply, for
  /// clipping: 0 if the options leave it out, and NaN after a fault. `result` is on the tables'
  /// device. It does not read the tables, and nor does `rows_gradient`.
  void squared_norms(std::span<const embedding::Batch> batches, std::span<float> result,
                     const embedding::NormOptions& options = {}) const;

  /// Writes the gradient of each index's weight, in f32, f16 or bf16. Call it before `update`
  /// changes the rows.
  void weights_gradient(const embedding::Bags& bags, const Matrix& gradient, const Vector& result,
                        Stream stream = nullptr) const;

  /// Writes what each index adds to its row's gradient: the values of a sparse gradient. `result`
  /// is f32, f16 or bf16, with a row for each index and the widest feature's dim. The columns past
  /// an index's own dim are zeros, as is the row of one that is padding, bad or in no bag.
  void rows_gradient(const embedding::Bags& bags, const Matrix& gradient, const Matrix& result,
                     Stream stream = nullptr) const;

  /// The scratch memory that `update` or `squared_norms` needs, for any choice of tables. It uses
  /// the bags' sizes alone, and does not depend on the number of rows.
  [[nodiscard]] std::size_t workspace_bytes(std::span<const embedding::Batch> batches) const;
  [[nodiscard]] std::size_t workspace_bytes(const embedding::Bags& bags) const;

  /// Waits for the stream, and throws if there is a fault that no call has thrown yet. The error
  /// names the table, position and value of the one with the lowest position in any call. Offsets
  /// come before indices.
  void check(Stream stream = nullptr) const;

  /// Says what `lookup` would do. It uses the sizes alone.
  [[nodiscard]] embedding::Explanation explain(const embedding::Bags& bags) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace tilewright
