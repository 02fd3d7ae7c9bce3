#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/threads.hpp"
#include "formats/sparse/passes.hpp"
#include "formats/sparse/run.hpp"

namespace tilewright::sparse {
namespace {

template <Pass pass, DType dtype>
Fault::Rank run_strip(const Job& job, std::int64_t strip) {
  Tally tally;
  for (std::int64_t brick = 0; brick < job.sections.bricks.depth; ++brick) {
    for (int lane = 0; lane < brick_lanes; ++lane) {
      run_lane<pass>(job, job.source, job.target, Place<dtype>{strip, brick, lane}, tally);
    }
  }
  if constexpr (sums_strips(pass)) close_strip<pass>(job, strip, tally);
  return tally.fault;
}

/// A band reads a little of its tiles' neighbours, but nothing of another band.
template <Pass pass, DType dtype>
Fault::Rank run_band(const Job& job, std::int64_t band) {
  const Tiles tiles = job.tiles();
  StageMemory<pass> memory{};
  Tally tally;
  for (std::int64_t index = 0; index < tiles.per_band; ++index) {
    const TileWork<pass, dtype> work(job, tiles.at<dtype>(band, index), memory);
    for (unsigned thread = 0; thread < tile_threads; ++thread) work.fill(thread);
    for (unsigned brick = 0; brick < tile_bricks; ++brick) {
      if (!work.has(brick)) continue;
      tally.checksum = 0;
      for (int lane = 0; lane < brick_lanes; ++lane) work.run(brick, lane, tally);
      if constexpr (pass == Pass::pack) std::atomic_ref(work.checksum(brick)) += tally.checksum;
    }
    for (unsigned thread = 0; thread < tile_threads; ++thread) work.drain(thread);
  }
  return tally.fault;
}

Fault::Rank run(Pass pass, const Job& job) {
  const Bricks& bricks = job.sections.bricks;
  if (pass == Pass::pack) open_storage(job, 0, 1);
  const bool is_staged = job.is_staged(pass);
  const auto run_one = with_constants(pass, job.dtype, [&](auto known_pass, auto known_type) {
    if constexpr (known_pass != Pass::verify) {
      if (is_staged) return &run_band<known_pass.value, known_type.value>;
    }
    return &run_strip<known_pass.value, known_type.value>;
  });
  constexpr double bytes_worth_a_thread = 1e5;
  std::mutex mutex;
  Fault::Rank first = Fault::none;
  for_each_task(is_staged ? job.tiles().bands : bricks.strips,
                static_cast<double>(bricks.bytes()) / bytes_worth_a_thread, [&](std::int64_t task) {
                  const Fault::Rank fault = run_one(job, task);
                  const std::scoped_lock lock(mutex);
                  first = std::max(first, fault);
                });
  return first;
}

}  // namespace

Fault::Rank run_on_host(std::initializer_list<Pass> passes, const Job& job) {
  for (const Pass pass : passes) {
    if (const Fault::Rank fault = run(pass, job); fault != Fault::none) return fault;
  }
  return Fault::none;
}

}  // namespace tilewright::sparse
