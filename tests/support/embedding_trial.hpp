// One set of tables and bags with memory of its own, and the means to judge each call on them.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/embedding_reference.hpp"
#include "support/shadowed.hpp"
#include "tilewright/tilewright.hpp"

namespace tilewright::test {

inline constexpr Layout contiguous{.packed = true};
inline constexpr Layout misaligned{.packed = true, .offset = 1};

inline constexpr std::array all_poolings{Pooling::sum, Pooling::mean, Pooling::none, Pooling::max};

// With small integers, this rate keeps a step exact.
inline constexpr embedding::UpdateOptions sgd{.lr = 2};
inline constexpr embedding::UpdateOptions adagrad{
    .optimizer = Optimizer::rowwise_adagrad, .lr = 0.5F, .eps = 0.125F};

struct TableShape {
  Format format = Format::f32;
  std::int64_t dim = 8;
  std::int64_t rows = 23;
  Layout layout = contiguous;  ///< Of a quantised table, in bytes.
  std::optional<std::int64_t> padding_index{};
};

/// A blank table. A quantised one is a matrix of bytes.
[[nodiscard]] Shadowed make_table(const TableShape& shape, Device device, bool tight);

/// The table that lies in `rows`, which is either side of such an operand.
[[nodiscard]] Table table_in(const Matrix& rows, const TableShape& shape);

/// Those that the library is given.
enum class Offsets : std::uint8_t { all, all_but_last, none };

/// A whole embedding problem, described in one aggregate.
struct Workload {
  std::vector<TableShape> tables = std::vector<TableShape>(2);
  std::vector<int> feature_table{};
  Pooling pooling = Pooling::sum;
  std::int64_t batch = 5;
  std::vector<int> lengths = {3, 0, 1, 9, 2, 35, 4};  ///< Dealt to the bags in turn.
  std::vector<std::int64_t> offsets{};  ///< If given, these take the place of the two above.
  std::vector<std::int64_t> indices{};  ///< If empty, they are drawn at random.
  int index_bits = 32;
  int offset_bits = 32;
  std::optional<Layout> weights{};  ///< Also that of their gradient. Max pooling has none.
  DType out_dtype = f32;            ///< Also that of the gradient.
  Layout output = contiguous;
  std::optional<Layout> gradient{};  ///< By default that of the output.
  Values values = small_integers;
  std::uint64_t seed = 0;
  bool strict = false;
  bool own_workspace = true;  ///< If false, the library allocates it.
  bool tight = false;         ///< No guard bands: allocations end where their operands do.
  Offsets given = Offsets::all;
  bool padded = false;
  bool skip_bad_indices = false;
  int integer_stride = 1;  ///< Of the indices and the offsets.
  DType weights_dtype = f32;
};

/// At -1, 0 and +1 from each width that a vector, a group of lanes or a wave might cover.
inline constexpr std::array edge_dims{1,  2,   3,   4,   5,   7,   8,   9,   16,  31,  32,  33,
                                      64, 127, 128, 129, 255, 256, 257, 511, 512, 513, 4096};

/// Varies all but the tables, the bags and the pooling. Successive turns take every width of index
/// and offset, type of output and kind of value, with and without weights.
[[nodiscard]] Workload varied(Workload workload, int turn);

/// Starts with seeded inputs and blank outputs. Each call has three parts: `launch_` is the
/// library's call alone; `check_` waits, judges the results and all around them, and makes ready
/// for the next launch; `run_` does both, and takes a refusal for a failure. The host must
/// refuse bad bags, which `launch_` keeps for `check_` as their report.
class EmbeddingTrial {
 public:
  EmbeddingTrial(Workload workload, Device device);

  void launch_lookup(const std::string& kernel = {});
  [[nodiscard]] testing::AssertionResult check_lookup();
  /// The library's choice, and then every other candidate.
  [[nodiscard]] testing::AssertionResult run_lookups();

  void launch_weights_gradient();
  [[nodiscard]] testing::AssertionResult check_weights_gradient();
  [[nodiscard]] testing::AssertionResult run_weights_gradient();

  /// The stream and the workspace are the trial's.
  void launch_update(const embedding::UpdateOptions& options);
  [[nodiscard]] testing::AssertionResult check_update();
  /// For an update that a test has launched by other means.
  [[nodiscard]] testing::AssertionResult check_update_with(const embedding::UpdateOptions& options);
  [[nodiscard]] testing::AssertionResult run_update(const embedding::UpdateOptions& options);

  [[nodiscard]] testing::AssertionResult run_rows_gradient();
  [[nodiscard]] testing::AssertionResult run_norms();

  /// Each gradient, the norms, and then a step of SGD and of Adagrad.
  [[nodiscard]] testing::AssertionResult run_training();

  /// All of the above that the tables allow.
  [[nodiscard]] testing::AssertionResult run_everything();

  /// For calls that have no one right result: it judges only what lies around the results, and
  /// leaves them in the shadows.
  [[nodiscard]] testing::AssertionResult check_surroundings();

  /// Waits for the stream, and blames the last call if the GPU is lost.
  void await() const;

  /// Waits, and lists all that differs from its shadow: inputs, outputs and guard bands.
  [[nodiscard]] std::string changes() const;

  /// Lists the bits in which the shadows differ from those of a trial of the same workload.
  [[nodiscard]] std::string differences(const EmbeddingTrial& other) const;

  /// What `check` throws now, or nothing.
  [[nodiscard]] std::string report() const;

  /// What it threw in the last `check_`, which fails unless it throws just when the bags are bad.
  [[nodiscard]] const std::string& last_report() const { return last_report_; }

  /// The last call, and enough to repeat it.
  [[nodiscard]] std::string describe() const { return last_call_ + ": " + describe_operands(); }
  [[nodiscard]] std::string describe_operands() const;

  [[nodiscard]] const EmbeddingTables& library() const { return library_; }
  [[nodiscard]] std::vector<Table> tables() const { return tables_in(&Shadowed::view); }
  [[nodiscard]] embedding::Bags bags() const { return bags_in(&Shadowed::view); }
  [[nodiscard]] std::span<std::byte> workspace() const;
  [[nodiscard]] EmbeddingReference reference() const;

  [[nodiscard]] const Shadowed& table(int index) const { return tables_[index]; }
  [[nodiscard]] const Shadowed& moments(int index) const { return moments_[index]; }
  [[nodiscard]] const Shadowed& indices() const { return indices_; }
  [[nodiscard]] const Shadowed& offsets() const { return offsets_; }
  [[nodiscard]] const Shadowed& weights() const { return weights_; }
  [[nodiscard]] const Shadowed& output() const { return output_; }
  [[nodiscard]] const Shadowed& gradient() const { return gradient_; }
  [[nodiscard]] const Shadowed& weights_gradient() const { return weights_gradient_; }

  Stream stream = nullptr;  ///< On a GPU it starts as the thread's.

 private:
  using Side = const Matrix& (Shadowed::*)() const;

  void fill_inputs() const;
  [[nodiscard]] std::vector<std::pair<std::string, const Shadowed*>> operands() const;
  [[nodiscard]] bool is_trainable() const;
  [[nodiscard]] std::vector<Table> tables_in(Side side) const;
  [[nodiscard]] embedding::Bags bags_in(Side side) const;
  [[nodiscard]] embedding::Options options() const;
  void attempt(const std::function<void()>& call);
  [[nodiscard]] testing::AssertionResult verdict(std::string faults);
  [[nodiscard]] testing::AssertionResult run(const std::function<void()>& launch,
                                             testing::AssertionResult (EmbeddingTrial::*check)());

  Workload workload_;
  Device device_;
  std::vector<Shadowed> tables_;
  std::vector<Shadowed> moments_;
  Shadowed indices_;
  Shadowed offsets_;
  Shadowed weights_;
  Shadowed weights_gradient_;
  Shadowed output_;
  Shadowed gradient_;
  Shadowed argmax_;
  EmbeddingTables library_;
  std::optional<Operand> workspace_;
  std::string last_call_ = "a call by the test itself";
  embedding::UpdateOptions last_update_;
  std::string last_report_;
  std::string refusal_;  ///< Of the last launch.
};

}  // namespace tilewright::test
