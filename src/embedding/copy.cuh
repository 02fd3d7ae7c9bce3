// The lookup without pooling, which gives each index a row of the output.
#pragma once

#include <algorithm>
#include <cstdint>

#include "embedding/audit.cuh"
#include "embedding/share.cuh"
#include "ptx/pdl.cuh"

namespace tilewright::embedding {

/// What a position puts in the output.
struct Pick {
  Pick() = default;

  __device__ Pick(const CopyParams& params, int position) {
    const Job& job = params.job;
    const Owner owner = job.owner_of(position);
    feature = owner.feature;
    has_bad_offsets = owner.bag.length == bad_length;
    if (owner.bag.length <= 0) return;
    row = job.row_at(position, params.sources[feature].rows, no_row);
    has_bad_index = row == no_row && !job.skips_bad_indices;
    if (row != no_row) weight = job.weight_at(position);
  }

  int feature = 0;
  std::uint32_t row = no_row;
  float weight = 0;
  bool has_bad_offsets = false;
  bool has_bad_index = false;
};

/// Finding a position's bag takes a search. So each lane does that for one of the wave's positions,
/// and then the wave takes their shares in turns.
template <class Wave>
__device__ void copy_rows(const Wave& wave, const CopyParams& params) {
  if (wave.index() >= params.waves) return;
  const Job& job = params.job;
  const int begin = static_cast<int>(wave.index()) * params.turns * Wave::width;
  const int end =
      std::min(begin + params.turns * Wave::width, params.positions * params.lanes.value());
  const int first = begin / params.lanes;
  const int own_position = params.first_position + first + wave.lane();
  ptx::pdl_wait();
  ptx::pdl_trigger();

  const Pick own =
      first + wave.lane() <= (end - 1) / params.lanes ? Pick(params, own_position) : Pick();
  for (int start = begin; start < end; start += Wave::width) {
    const int share = start + wave.lane();
    const int position = share / params.lanes;
    const int lane = share % params.lanes;
    const Pick pick = shuffle_all(wave, own, position - first);
    const Source& source = params.sources[pick.feature];
    if (share >= end || lane >= source.lanes.value()) continue;
    with_access<accesses.size()>(source.access, [&]<Access access>() {
      const Reader<access> reader(source, lane);
      Sums<access> sums;
      sums.add(reader.load_if(pick.row != no_row, pick.row), pick.weight);
      sums.finish(pick.has_bad_offsets || pick.has_bad_index);
      sums.store(job, source, params.first_position + position, lane);
    });
  }
  report_faults(wave, params.waves, job,
                own.has_bad_index ? job.fault_in_index(own_position, own.feature) : Fault());
}

}  // namespace tilewright::embedding
