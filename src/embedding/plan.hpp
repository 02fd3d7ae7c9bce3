// How a call is spread over a GPU's waves, and what each kernel is told.
#pragma once

#include <algorithm>
#include <cstdint>

#include "embedding/access.hpp"
#include "embedding/job.hpp"
#include "embedding/step.hpp"

namespace tilewright::embedding {

/// Blocks are small, so that one slow wave keeps few others' places empty.
inline constexpr int block_threads = 128;

/// Of the lookup kernels. That leaves a thread 48 registers.
inline constexpr int blocks_per_sm = 10;

[[nodiscard]] constexpr int waves_a_block(int wave_width) { return block_threads / wave_width; }

/// How a pooled lookup's bags fall to threads.
struct Spread {
  static constexpr int short_bags = 4;
  static constexpr int max_log_splits = 4;  ///< Two lanes of a warp still fill a sector.

  int bags = 1;        ///< A thread takes one, or `short_bags`.
  int log_splits = 0;  ///< So many threads take a part of each bag.
};

[[nodiscard]] Spread spread_for(const Sources& sources, const Job& job, int sm_count);

enum class PoolForm : std::uint8_t {
  plain,       ///< One bag a thread, in vectors, with no weights, padding, skipping or strides.
  short_bags,  ///< Several a thread, in vectors.
  full,
};

struct PoolParams {
  /// Moves on to the next launch, if there are samples left. All but huge calls take one.
  [[nodiscard]] bool advance(const Sources& all, int wave_width);

  [[nodiscard]] PoolForm form(const Sources& all) const;

  /// A feature has whole waves, so that their lanes agree on its format.
  [[nodiscard]] constexpr int first_wave(int feature, int before, int log_width) const {
    return (before * threads_a_lane >> (log_width - spread.log_splits)) + feature;
  }

  Job job;
  const Source* sources = nullptr;
  const int* lanes_before = nullptr;  ///< Null if all features have as many, which spares a search.
  Spread spread;
  int features = 0;
  unsigned first_sample = 0;  ///< The launch's part of the output.
  unsigned end_sample = 0;
  int threads_a_lane = 0;      ///< Before any splitting.
  Divisor waves_a_feature{1};  ///< Without `lanes_before`.
  int waves = 0;
};

struct CopyParams {
  /// The same, for positions.
  [[nodiscard]] bool advance(const Sources& all, int wave_width, int sm_count);

  Job job;
  const Source* sources = nullptr;
  Divisor lanes{1};  ///< The most that share a row of any feature.
  int first_position = 0;
  int positions = 0;
  int turns = 0;  ///< In each, every lane of a wave copies a share.
  int waves = 0;
};

struct AuditParams {
  Job job;
  std::int64_t waves = 0;
};

/// A lane's share of a row in a group.
inline constexpr int items_a_lane = 4;

/// That a group of lanes loads at once. Each has come from a lane of its own.
inline constexpr int terms_in_flight = 4;

/// For max pooling and the backward kernels, which have one size of group for all tables. A lane's
/// items are neighbours if all rows are aligned for vectors, and otherwise lie a group apart, so
/// that accesses still coalesce.
struct Grouping {
  Grouping() = default;
  Grouping(int widest, bool are_aligned, int wave_width);

  int log_lanes = 0;
  bool is_aligned = false;
};

/// Whether rows that start so, and are so far apart, are aligned for a lane's vectors.
[[nodiscard]] bool has_aligned_rows(const void* data, std::int64_t stride_bytes, DType dtype);

/// The same of a job's gradient, which must also need no argmax.
[[nodiscard]] bool has_plain_gradient(const Job& job);

/// One for each group at least, and for each lane at most. A small call spreads over more waves.
[[nodiscard]] int terms_per_wave(int count, int log_lanes, int wave_width, int sm_count);

struct MaxParams {
  Job job;
  Grouping grouping;
  std::int64_t waves = 0;
};

struct GradientParams {
  Job job;
  Gradient of = Gradient::of_weights;
  Matrix result;
  Grouping grouping;
  int terms_a_wave = 0;
  std::int64_t waves = 0;
};

/// What an index adds to its row's gradient.
struct alignas(16) Term {
  int job = 0;
  int gradient_row = 0;
  int column = 0;  ///< The first of its feature's.
  float factor = 0;
};

/// A key is the row that a term updates, among those of all targets, and then the term's number.
struct Keying {
  /// For an index that updates nothing. No row has all its bits set, so this sorts last.
  static constexpr std::uint64_t none = UINT64_MAX;

  Keying(std::uint64_t rows, int terms);

  [[nodiscard]] constexpr std::uint64_t key(std::uint64_t row, int term) const {
    return row << term_bits | static_cast<std::uint64_t>(term);
  }
  [[nodiscard]] constexpr std::uint64_t row(std::uint64_t key) const { return key >> term_bits; }
  [[nodiscard]] constexpr int term(std::uint64_t key) const {
    return static_cast<int>(static_cast<std::uint32_t>(key) & ((1U << term_bits) - 1));
  }

  int term_bits;
  int row_bits;
};

/// A job whose terms have been listed.
struct ListedJob {
  Job job;
  int first_term = 0;
};

/// A run of terms for one row is cut at each multiple of this that has as many of them before it.
inline constexpr int piece_terms = 128;

/// What every kernel of an update is told. The arrays are in its workspace.
struct UpdateParams {
  Step step;
  Keying keying;
  Grouping grouping;
  int table_count = 0;
  int term_count = 0;
  int widest = 0;
  int terms_a_wave = 0;
  Target* targets = nullptr;
  ListedJob* jobs = nullptr;
  Term* terms = nullptr;
  std::uint64_t* keys = nullptr;
  float* pieces = nullptr;   ///< A sum of `widest` items for each possible cut.
  float* squares = nullptr;  ///< For norms: each run's, at its first term.
  int* is_skipped = nullptr;
};

/// Targets travel as a kernel's arguments, of which a graph keeps its own copy.
struct StartParams {
  static constexpr int max_targets = 44;  ///< Within the 4 KB that any GPU takes.

  UpdateParams update;
  int first = 0;
  Target targets[max_targets];
};

struct ListParams {
  UpdateParams update;
  ListedJob listed;
  int number = 0;  ///< Among the jobs.
  std::int64_t waves = 0;
};

/// Each of a table's waves adds up a share of its rows' squares, and then one adds up the shares.
struct NormParams {
  UpdateParams update;
  int shares = 0;  ///< Of each table.
  float* share_sums = nullptr;
  float* norms = nullptr;
};

}  // namespace tilewright::embedding
