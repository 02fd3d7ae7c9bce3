#include "embedding/plan.hpp"

#include <algorithm>
#include <bit>

#include "core/dtype.hpp"
#include "core/message.hpp"

namespace tilewright::embedding {
namespace {

/// Of a launch, so that a thread's number is an int. An AMD launch must also stay under 2^32.
constexpr int max_threads = 1 << 30;

int resident_threads(int sm_count) { return sm_count * blocks_per_sm * block_threads; }

int log_of(int power_of_two) { return std::countr_zero(static_cast<unsigned>(power_of_two)); }

}  // namespace

Spread spread_for(const Sources& sources, const Job& job, int sm_count) {
  const std::int64_t shares = std::int64_t{sources.lanes_before.back()} * job.samples.value();
  const auto length = ceil_div<std::int64_t>(job.indices.size, std::max(job.bag_count, 1));
  const int resident = resident_threads(sm_count);
  // A thread starts with two trips to memory that bring no rows, which short bags do not hide.
  if (length <= rows_in_flight && shares > resident) return {.bags = Spread::short_bags};
  // A call too small to fill the GPU is over sooner if its bags are split.
  int log = 0;
  while (log < Spread::max_log_splits && length > rows_in_flight << log &&
         shares << (log + 1) <= resident) {
    ++log;
  }
  return {.log_splits = log};
}

PoolForm PoolParams::form(const Sources& all) const {
  if (!all.are_vectors) return PoolForm::full;
  if (spread.bags > 1) return PoolForm::short_bags;
  const bool is_plain = !all.have_padding && job.weights.data == nullptr &&
                        !job.skips_bad_indices && job.indices.is_contiguous() &&
                        job.offsets.is_contiguous();
  return is_plain ? PoolForm::plain : PoolForm::full;
}

bool PoolParams::advance(const Sources& all, int wave_width) {
  const int lanes = all.lanes_before.back();
  const int most =
      std::max((max_threads >> spread.log_splits) / spread.bags / lanes, 1) * spread.bags;
  const int samples = std::min(static_cast<int>(job.matrix.rows - end_sample), most);
  if (samples == 0) return false;
  features = static_cast<int>(all.all.size());
  first_sample = end_sample;
  end_sample += samples;
  threads_a_lane = ceil_div(samples, spread.bags);
  waves_a_feature =
      Divisor(ceil_div(all.most_lanes * threads_a_lane, wave_width >> spread.log_splits));
  waves = lanes_before == nullptr ? features * waves_a_feature.value()
                                  : first_wave(features, lanes, log_of(wave_width));
  return true;
}

bool CopyParams::advance(const Sources& all, int wave_width, int sm_count) {
  lanes = Divisor(all.most_lanes);
  first_position += positions;
  positions = std::min(job.indices.size - first_position, max_threads / all.most_lanes);
  if (positions == 0) return false;
  // Turns hide the search. With more than a row has lanes, a wave would meet too many positions.
  const int max_turns = std::min(all.most_lanes, 16);
  const int shares = positions * all.most_lanes;
  const int all_turns = ceil_div(shares, resident_threads(sm_count));
  turns = ceil_div(all_turns, ceil_div(all_turns, max_turns));  // The last round is as full as any.
  waves = ceil_div(shares, turns * wave_width);
  return true;
}

Grouping::Grouping(int widest, bool are_aligned, int wave_width) : is_aligned(are_aligned) {
  const int lanes = std::clamp(ceil_div(widest, items_a_lane), terms_in_flight, wave_width);
  log_lanes = std::countr_zero(std::bit_ceil(static_cast<unsigned>(lanes)));
}

bool has_aligned_rows(const void* data, std::int64_t stride_bytes, DType dtype) {
  const auto bits = reinterpret_cast<std::intptr_t>(data) | stride_bytes;
  return bits % (std::int64_t{items_a_lane} * size_of(dtype)) == 0;
}

bool has_plain_gradient(const Job& job) {
  const Matrix& gradient = job.matrix;
  const std::int64_t stride = gradient.rows > 1 ? gradient.row_stride * size_of(gradient.dtype) : 0;
  return job.argmax == nullptr && gradient.col_stride == 1 &&
         has_aligned_rows(gradient.data, stride, gradient.dtype);
}

int terms_per_wave(int count, int log_lanes, int wave_width, int sm_count) {
  constexpr int rounds = 4;  // Of resident waves, so that the last leaves little of the GPU idle.
  const int share = count / (rounds * resident_threads(sm_count) / wave_width);
  const int terms = std::clamp(share, wave_width >> log_lanes, wave_width);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(terms)));
}

Keying::Keying(std::uint64_t rows, int terms)
    : term_bits(static_cast<int>(std::bit_width(static_cast<unsigned>(terms)))),
      row_bits(static_cast<int>(std::bit_width(rows | 1))) {
  if (term_bits + row_bits > 64) {
    reject("an update of ", rows, " rows with ", terms, " indices is too large: the two numbers ",
           "must fit in 64 bits together. Update fewer tables at a time");
  }
}

}  // namespace tilewright::embedding
