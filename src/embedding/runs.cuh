// The gradient of each row, summed over all the indices that name it.
//
// Each index is listed as a *term*, and the terms are sorted by row, stably, so each row's form a
// *run* in the order of their jobs and positions. One group of lanes adds them up. A long run is
// first *cut* at fixed places, and other groups add up the pieces, so a popular row is neither slow
// nor summed in an order that depends on timing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "embedding/gradient.cuh"

namespace tilewright::embedding {

/// A thread for each target.
__device__ void start_targets(const auto& wave, const StartParams& params) {
  const UpdateParams& update = params.update;
  const auto i = static_cast<int>(thread_of(wave));
  const int table = params.first + i;
  if (i >= StartParams::max_targets || table >= update.table_count) return;
  Target target = params.targets[i];
  update.step.start(target, table);
  update.targets[table] = target;
  if (table == 0) *update.is_skipped = update.step.is_skipped() ? 1 : 0;
}

/// A thread for each position of one job.
__device__ void list_terms(const auto& wave, const ListParams& params) {
  if (wave.index() >= params.waves) return;
  const UpdateParams& update = params.update;
  const Job& job = params.listed.job;
  const std::int64_t position = thread_of(wave);
  if (position == 0) update.jobs[params.number] = params.listed;
  const Entry entry(wave, job, position, Gradient::of_rows);
  if (position < job.indices.size) {
    const Feature& feature = job.features[entry.feature];
    const Target& target = update.targets[feature.table];
    const int term = params.listed.first_term + static_cast<int>(position);
    update.keys[term] = entry.row < target.rows
                            ? update.keying.key(target.first_row + entry.row, term)
                            : Keying::none;
    update.terms[term] = {params.number, entry.output_row, feature.column,
                          entry.factor * update.step.factor()};
  }
  if (report_faults(wave, params.waves, job, entry.fault(job, position))) {
    atomicExch(update.is_skipped, 1);
  }
}

[[nodiscard]] __device__ inline bool starts_run(const UpdateParams& params, std::int64_t at) {
  const std::uint64_t key = params.keys[at];
  const std::uint64_t before = at > 0 ? params.keys[at - 1] : Keying::none;
  return key != Keying::none && params.keying.row(before) != params.keying.row(key);
}

/// Of the run that `begin` is in, or `limit` if that comes first. Most runs are short, so it
/// gallops.
[[nodiscard]] __device__ inline int end_of_run(const UpdateParams& params, int begin, int limit) {
  const std::uint64_t row = params.keying.row(params.keys[begin]);
  const auto is_inside = [&](std::int64_t at) {
    return at < limit && params.keying.row(params.keys[at]) == row;
  };
  std::int64_t last = begin;
  std::int64_t stride = 1;
  for (; is_inside(last + stride); stride *= 2) last += stride;
  while ((stride /= 2) > 0) last += is_inside(last + stride) ? stride : 0;
  return static_cast<int>(last + 1);
}

/// The last table that starts at or before a key's row. Those that are left out have no rows.
[[nodiscard]] __device__ inline int table_of(const UpdateParams& params, std::uint64_t key) {
  int table = 0;
  for (int end = params.table_count; end - table > 1;) {
    const int middle = (table + end) / 2;
    if (params.targets[middle].first_row <= params.keying.row(key)) {
      table = middle;
    } else {
      end = middle;
    }
  }
  return table;
}

/// A term as one lane has looked it up, for the lanes of a group.
class Addend {
 public:
  Addend() = default;

  __device__ Addend(const UpdateParams& params, const Group& group, std::uint64_t key) {
    const int number = params.keying.term(key);
    const Term term = params.terms[number];
    const Job& job = params.jobs[term.job].job;
    factor_ = term.factor;
    if (!group.has_vectors && (job.matrix.col_stride != 1 || job.argmax != nullptr)) {
      detail_ = number;
      return;
    }
    detail_ = static_cast<int>(job.matrix.dtype);
    row_ = static_cast<const std::byte*>(job.matrix.data) +
           (term.gradient_row * job.matrix.row_stride + term.column) * size_of(job.matrix.dtype);
  }

  [[nodiscard]] __device__ float factor() const { return factor_; }

  [[nodiscard]] __device__ Items load(const UpdateParams& params, const Columns& columns) const {
    if (columns.is_vector || row_ != nullptr || detail_ < 0) {
      return {row_, static_cast<DType>(detail_), columns, detail_ >= 0};
    }
    const Term term = params.terms[detail_];
    const ListedJob& listed = params.jobs[term.job];
    return {columns, [&](int column) {
              return listed.job.gradient_for(detail_ - listed.first_term, term.gradient_row,
                                             term.column + column);
            }};
  }

 private:
  const std::byte* row_ = nullptr;  ///< Of the gradient, if it can be read as it lies.
  int detail_ = -1;                 ///< The type of that row, or else the term's number.
  float factor_ = 0;
};

/// Adds each group's `count` sorted terms from `begin`. Its lanes look up one each, and pass them
/// round.
__device__ void add_terms(const auto& wave, const UpdateParams& params, const Group& group,
                          int begin, int count, const Columns& columns, Values& sums) {
  for (int done = 0; wave.any(done < count); done += group.lanes) {
    const int at = done + group.lane;
    const Addend own = at < count ? Addend(params, group, params.keys[begin + at]) : Addend();
    for (int turn = 0; turn < group.lanes && wave.any(done + turn < count);
         turn += terms_in_flight) {
      Items items[terms_in_flight];
      float factors[terms_in_flight];
      for_each_index<terms_in_flight>([&](int j) {
        const Addend addend = shuffle_all(wave, own, wave.lane() - group.lane + turn + j);
        items[j] = addend.load(params, columns);
        factors[j] = addend.factor();
      });
      for_each_index<terms_in_flight>([&](int j) {
        items[j].for_each([&](int i, float value) { sums[i] = fmaf(value, factors[j], sums[i]); });
      });
    }
  }
}

/// A group for each place where a run could be cut.
template <bool is_aligned>
__device__ void add_pieces(const auto& wave, const UpdateParams& params) {
  const Group group(wave, params.grouping.log_lanes, is_aligned);
  const std::int64_t piece = thread_of(wave) >> params.grouping.log_lanes;
  const std::int64_t place = (piece + 1) * piece_terms;
  const std::uint64_t key = place < params.term_count ? params.keys[place] : Keying::none;
  const auto cut = static_cast<int>(place);
  int count = 0;
  int dim = 0;
  if (key != Keying::none &&
      params.keying.row(params.keys[cut - piece_terms]) == params.keying.row(key)) {
    count =
        end_of_run(params, cut, cut + std::min(params.term_count - cut, int{piece_terms})) - cut;
    dim = params.targets[table_of(params, key)].dim;
  }
  for (int start = 0; wave.any(start < dim); start += group.items()) {
    const Columns columns = group.columns(start, dim);
    Values sums = {};
    add_terms(wave, params, group, cut, start < dim ? count : 0, columns, sums);
    if (start < dim) store_as<f32>(params.pieces + piece * params.widest, columns, sums);
  }
}

/// All that a group needs of a run. A lane works it out, so that a wave does many at once.
struct Run {
  Run() = default;

  __device__ Run(const UpdateParams& params, const Group& group, int head, std::uint64_t key)
      : first(params, group, key),
        begin(head),
        end(end_of_run(params, head, params.term_count)),
        table(table_of(params, key)),
        row(static_cast<std::uint32_t>(params.keying.row(key) - params.targets[table].first_row)) {}

  [[nodiscard]] __device__ bool exists() const { return end > begin; }

  /// The whole wave calls this.
  __device__ void add_up(const auto& wave, const UpdateParams& params, const Group& group,
                         const Columns& columns, Values& sums) const {
    first.load(params, columns).for_each([&](int i, float value) {
      sums[i] = fmaf(value, first.factor(), 0);
    });
    if (!wave.any(end - begin > 1)) return;

    // The other terms up to the first cut, and then the pieces.
    const auto first_piece = static_cast<int>(ceil_div<std::int64_t>(begin, piece_terms));
    const int end_piece = (end - 1) / piece_terms;
    const int cut = first_piece < end_piece ? (first_piece + 1) * piece_terms : end;
    add_terms(wave, params, group, begin + 1, cut - begin - 1, columns, sums);
    for (int piece = first_piece; piece < end_piece; piece += terms_in_flight) {
      Items items[terms_in_flight];
      for_each_index<terms_in_flight>([&](int j) {
        items[j] = Items(params.pieces + std::int64_t{piece + j} * params.widest, f32, columns,
                         piece + j < end_piece);
      });
      for (const Items& each : items) each.for_each([&](int i, float value) { sums[i] += value; });
    }
  }

  /// Of the whole row, for every lane of the group. It goes backwards, and so leaves the sums of
  /// the group's first items.
  [[nodiscard]] __device__ float add_squares(const auto& wave, const UpdateParams& params,
                                             const Group& group, int dim, Values& sums) const {
    float squares = 0;
    int start = 0;
    while (wave.any(start + group.items() < dim)) start += group.items();
    for (; start >= 0; start -= group.items()) {
      const Columns columns = group.columns(start, dim);
      add_up(wave, params, group, columns, sums);
      columns.for_each([&](int i, int) { squares += sums[i] * sums[i]; });
    }
    return sum_across(wave, squares, group.lanes);
  }

  Addend first;  ///< Most runs have no other.
  int begin = 0, end = 0;
  int table = 0;
  std::uint32_t row = 0;
};

/// A wave takes consecutive sorted terms, one to a lane, and its groups take turns with the runs
/// that start there. A lane calls `prefetch` a little before its run's turn. The whole wave calls
/// `use`, where some groups' runs may not exist.
template <class Wave>
__device__ void for_each_run(const Wave& wave, const UpdateParams& params, const Group& group,
                             const auto& prefetch, const auto& use) {
  const std::int64_t at = wave.index() * params.terms_a_wave + wave.lane();
  const bool is_inside = wave.lane() < params.terms_a_wave && at < params.term_count;
  const bool is_head = is_inside && starts_run(params, at);
  if (!wave.any(is_head)) return;

  const Run own = is_head ? Run(params, group, static_cast<int>(at), params.keys[at]) : Run();
  const int groups = Wave::width >> params.grouping.log_lanes;
  const int own_turn = is_head ? wave.lane() * group.lanes / Wave::width : -1;
  for (int turn = 0; turn * groups < params.terms_a_wave; ++turn) {
    if (is_head && is_time_to_prefetch(turn, own_turn)) prefetch(own);
    if (!wave.any(turn == own_turn)) continue;
    use(shuffle_all(wave, own, turn * groups + (wave.lane() >> params.grouping.log_lanes)));
  }
}

}  // namespace tilewright::embedding
