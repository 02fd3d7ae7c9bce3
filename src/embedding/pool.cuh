// The kernel that pools by sum or mean. A thread makes a few neighbouring elements of the output by
// itself, and the threads cover the output with no gaps, so no lane idles whatever the width of a
// row. That takes few registers, and it is the many resident threads that cover memory's latency.
//
// It is compiled for each `PoolForm`, since all that it can do would not fit those registers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "embedding/audit.cuh"
#include "embedding/share.cuh"
#include "ptx/pdl.cuh"

namespace tilewright::embedding {

/// Blocks take turns among a few stretches of the work. Features with short bags wait on latency,
/// and so run beside some with long ones, which keep memory busy. All at once would share the
/// caches.
template <class Wave>
[[nodiscard]] __device__ int interleaved(unsigned wave, unsigned waves) {
  constexpr unsigned stretches = 8;
  constexpr unsigned block_waves = waves_a_block(Wave::width);
  const unsigned block = wave / block_waves;
  const unsigned length = waves / block_waves / stretches;
  const unsigned turn = block / stretches;
  return static_cast<int>(turn < length ? (block % stretches * length + turn) * block_waves +
                                              wave % block_waves
                                        : wave);
}

/// What a thread makes: one lane's share of one bag, of a part of one, or of a few short ones.
struct Task {
  /// It reads none of the caller's memory.
  template <class Wave>
  __device__ Task(const Wave& wave, const PoolParams& params) {
    const int index = interleaved<Wave>(static_cast<unsigned>(wave.index()), params.waves);
    const bool must_search = params.lanes_before != nullptr;
    feature = must_search ? 0 : index / params.waves_a_feature;
    int start = feature * params.waves_a_feature.value();
    for (int end = params.features; must_search && end - feature > 1;) {
      const int middle = (feature + end) / 2;
      const int first = params.first_wave(middle, params.lanes_before[middle], log_width<Wave>);
      if (first <= index) {
        feature = middle;
        start = first;
      } else {
        end = middle;
      }
    }
    const int log_shares = log_width<Wave> - params.spread.log_splits;
    const int share = ((index - start) << log_shares) + (wave.lane() & ((1 << log_shares) - 1));
    const Divisor lanes = params.sources[feature].lanes;
    sample = params.first_sample + static_cast<unsigned>(share / lanes) * params.spread.bags;
    lane = share % lanes;
  }

  [[nodiscard]] __device__ int bag(const Job& job) const {
    return feature * job.samples.value() + static_cast<int>(sample);
  }

  int feature;
  unsigned sample;  ///< The first. It may lie past the launch's last.
  int lane;         ///< Among those that share a row.
};

/// A few places in an array, so that their loads can be in flight together.
template <int count>
struct Places {
  /// The first few of a span.
  __device__ explicit Places(Span span) : first(span.begin) {
    for_each_index<count>([&](int i) {
      skipped[i] = i;
      exist[i] = i < span.length;
    });
  }

  template <int bytes>
  [[nodiscard]] __device__ auto load(int i, const void* array, std::int64_t stride) const {
    const auto* from = static_cast<const std::byte*>(array) + first * stride;
    return load_if<bytes>(exist[i], from + skipped[i] * stride);
  }

  unsigned first;
  unsigned skipped[count];  ///< From the first.
  bool exist[count];
};

/// Zeros where there is no place. One that is negative or too wide comes as 2^31 or more.
template <bool is_plain, int count>
__device__ void load_integers(const IntegerArray& array, const Places<count>& places,
                              std::uint32_t (&values)[count]) {
  const auto load = [&]<int bytes>() {
    const std::int64_t stride = is_plain ? bytes : array.stride_bytes;
    for_each_index<count>([&](int i) {
      const auto value = places.template load<bytes>(i, array.data, stride);
      values[i] = bytes == 4 || value.words[bytes / 4 - 1] == 0 ? value.words[0] : UINT32_MAX;
    });
  };
  array.is_wide ? load.template operator()<8>() : load.template operator()<4>();
}

/// As `Job::span_of` for consecutive bags, in one trip to memory.
template <bool is_plain, int count>
__device__ void load_spans(const Job& job, int first, Span (&spans)[count]) {
  const Places<count + 1> places({first, job.offsets.size - first});
  std::uint32_t offsets[count + 1];
  load_integers<is_plain>(job.offsets, places, offsets);
  for_each_index<count + 1>([&](int i) {
    if (!places.exist[i]) offsets[i] = job.implied_offset(first + i);
  });
  for_each_index<count>(
      [&](int i) { spans[i] = job.span_between(first + i, offsets[i], offsets[i + 1]); });
}

/// A lane's shares of the rows at a few positions. A position that pools nothing gives zeros.
template <Access access, bool is_plain, int count = access.depth()>
class Loaded {
 public:
  __device__ Loaded(const Job& job, const Reader<access>& reader, const Source& source,
                    Places<count> positions) {
    std::uint32_t indices[count];
    load_integers<is_plain>(job.indices, positions, indices);
    const std::uint32_t limit = job.indices.limit_for(source.rows);
    for_each_index<count>([&](int i) {
      are_bad[i] =
          positions.exist[i] && indices[i] >= limit && (is_plain || !job.skips_bad_indices);
      positions.exist[i] &= indices[i] < limit && (is_plain || indices[i] != source.padding);
      rows += positions.exist[i] ? 1 : 0;
      shares[i] = reader.load_if(positions.exist[i], indices[i]);
      weights[i] = 1;
    });
    if (is_plain || job.weights.data == nullptr) return;
    with_type(job.weights.dtype, [&]<class Type>(Type) {
      constexpr int bytes = sizeof(Bits<Type::value>);
      for_each_index<count>([&](int i) {
        const auto bits =
            positions.template load<bytes>(i, job.weights.data, job.weights.stride * bytes);
        weights[i] = float_of<Type::value>(bits.words[0]);
      });
    });
  }

  Share<access> shares[count];
  float weights[count];
  bool are_bad[count];
  int rows = 0;
};

/// Of a bag, for one of the threads that split it.
[[nodiscard]] __device__ inline Span part_of(Span bag, int split, int log_splits) {
  const auto length = static_cast<unsigned>(std::max(bag.length, 0));
  const unsigned each = (length + (1U << log_splits) - 1) >> log_splits;
  const unsigned before = std::min(split * each, length);
  return {bag.begin + static_cast<int>(before), static_cast<int>(std::min(each, length - before))};
}

/// Returns whether the thread has met a fault.
template <Access access, bool is_plain, class Wave>
__device__ bool pool_bag(const Wave& wave, const PoolParams& params, const Task& task) {
  const Job& job = params.job;
  const Source& source = params.sources[task.feature];
  const Reader<access> reader(source, task.lane);
  const int log_splits = params.spread.log_splits;
  const int split = wave.lane() << log_splits >> log_width<Wave>;
  const bool exists = task.sample < params.end_sample;
  Span bag[1];
  if (exists) load_spans<is_plain>(job, task.bag(job), bag);

  bool is_bad = bag->length == bad_length;
  Span left = part_of(*bag, split, log_splits);
  int rows = is_plain ? left.length : 0;
  Sums<access> sums;
  while (left.length > 0) {
    const Loaded<access, is_plain> loaded(job, reader, source, Places<access.depth()>(left));
    for_each_index<access.depth()>([&](int i) {
      sums.add(loaded.shares[i], loaded.weights[i]);
      is_bad |= loaded.are_bad[i];
    });
    if (!is_plain) rows += loaded.rows;
    left = {left.begin + std::min(access.depth(), left.length), left.length - access.depth()};
  }

  sums.finish(is_bad);
  for (int distance = Wave::width >> log_splits; distance < Wave::width; distance *= 2) {
    for (float& sum : sums.values) sum += wave.shuffle(sum, wave.lane() ^ distance);
    rows += wave.shuffle(rows, wave.lane() ^ distance);
  }
  if (job.pooling == Pooling::mean) {
    const float factor = job.factor_for(rows);
    for (float& sum : sums.values) sum *= factor;
  }
  if (exists && split == 0) sums.store(job, source, static_cast<int>(task.sample), task.lane);
  return is_bad;
}

using SingleRows = Places<Spread::short_bags>;

/// Whether a thread has all its short bags, each of one row or none, and if so where those are.
[[nodiscard]] __device__ inline bool find_single_rows(const PoolParams& params, const Task& task,
                                                      SingleRows& positions) {
  constexpr int count = Spread::short_bags;
  if (task.sample + count > params.end_sample) return false;
  Span bags[count];
  load_spans<false>(params.job, task.bag(params.job), bags);
  positions.first = bags[0].begin;
  bool are_single = true;
  for_each_index<count>([&](int i) {
    positions.skipped[i] = bags[i].begin - bags[0].begin;
    positions.exist[i] = bags[i].length == 1;
    are_single &= bags[i].length == 0 || bags[i].length == 1;
  });
  return are_single;
}

/// Pooled in turn, they would have one load in flight. Returns whether it has met a fault.
template <Access access>
__device__ bool pool_single_rows(const PoolParams& params, const Task& task,
                                 const SingleRows& positions) {
  constexpr int count = Spread::short_bags;
  const Source& source = params.sources[task.feature];
  Loaded<access, false, count> loaded(params.job, Reader<access>(source, task.lane), source,
                                      positions);
  bool has_fault = false;
  for_each_index<count>([&](int i) {
    has_fault |= loaded.are_bad[i];
    if (loaded.are_bad[i]) loaded.weights[i] = NAN;
  });
  // The rows move up in their registers, so that the stores are compiled once.
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
  for (int turn = 0; turn < count; ++turn) {
    Sums<access> sums;
    sums.add(loaded.shares[0], loaded.weights[0]);
    sums.finish(false);
    sums.store(params.job, source, static_cast<int>(task.sample) + turn, task.lane);
    for_each_index<count - 1>([&](int i) {
      loaded.shares[i] = loaded.shares[i + 1];
      loaded.weights[i] = loaded.weights[i + 1];
    });
  }
  return has_fault;
}

/// The bag's own, or else the first among its indices.
[[nodiscard]] __device__ inline Fault fault_in(const Job& job, int bag) {
  const Span span = job.span_of(bag);
  Fault fault = job.fault_in_offsets(bag);
  for (int i = 0; i < span.length && !fault; ++i) {
    fault = job.fault_in_index(span.begin + i, bag / job.samples);
  }
  return fault;
}

template <PoolForm form, class Wave>
__device__ void pool(const Wave& wave, const PoolParams& params) {
  constexpr bool is_plain = form == PoolForm::plain;
  constexpr std::size_t choices = form == PoolForm::full ? accesses.size() : vector_accesses;
  if (wave.index() >= params.waves) return;
  const Task task(wave, params);
  const int choice = params.sources[task.feature].access;
  ptx::pdl_wait();
  ptx::pdl_trigger();

  const unsigned bags = is_plain ? 1 : params.spread.bags;
  bool has_fault = false;
  if (SingleRows positions(Span{});
      form == PoolForm::short_bags && find_single_rows(params, task, positions)) {
    with_access<choices>(choice, [&]<Access access>() {
      has_fault = pool_single_rows<access>(params, task, positions);
    });
  } else {
    with_access<choices>(choice, [&]<Access access>() {
      if constexpr (is_plain && access.load_bytes() == 16) {
        if (params.sources[task.feature].bytes <= max_short_row) {
          constexpr Access evicting{access.item_bits, access.dtype, access.items, access.steps,
                                    true};
          has_fault = pool_bag<evicting, true>(wave, params, task);
          return;
        }
      }
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
      for (Task each = task; each.sample - task.sample < bags; ++each.sample) {
        has_fault |= pool_bag<access, is_plain>(wave, params, each);
      }
    });
  }
  if (!has_fault || task.lane > 0) return;
  for (unsigned turn = 0; turn < bags && task.sample + turn < params.end_sample; ++turn) {
    record(fault_in(params.job, task.bag(params.job) + static_cast<int>(turn)), *params.job.faults);
  }
}

}  // namespace tilewright::embedding
