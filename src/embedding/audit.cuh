// Finding and recording faults on a GPU.
#pragma once

#include <cstdint>

#include "embedding/plan.hpp"
#include "embedding/wave.cuh"

namespace tilewright::embedding {

/// A fault is too large to post atomically, so the few threads that raise the rank take a lock.
__device__ inline void record(const Fault& fault, FaultRecord& into) {
  if (!fault) return;
  volatile FaultMailbox& mailbox = *into.mailbox;
  const unsigned long long rank =
      std::uint64_t{mailbox.taken} << Fault::urgency_bits | fault.urgency();
  if (atomicMax(&into.claimed, rank) >= rank) return;
  // The holder lets go inside the loop, since on some GPUs it cannot leave before its neighbours.
  while (atomicMax(&into.claimed, 0) == rank && atomicMax(&into.posted, 0) < rank) {
    if (atomicCAS(&into.lock, 0, 1) != 0) continue;
    __threadfence_system();
    if (atomicMax(&into.posted, rank) < rank) {
      const std::uint32_t post = mailbox.posts + 1;
      into.mailbox->slots[post % 2] = fault;
      __threadfence_system();
      mailbox.posts = post;
    }
    __threadfence_system();
    atomicExch(&into.lock, 0);
  }
}

/// Each thread of a launch of `waves` calls this, with any bad index that it has met, and learns if
/// it has posted a fault. It comes last, as nvcc would not trust lanes that have waited for a lock
/// to shuffle in step.
template <class Wave>
__device__ bool report_faults(const Wave& wave, std::int64_t waves, const Job& job,
                              Fault fault = {}) {
  for (std::int64_t bag = thread_of(wave); bag < job.bag_count; bag += waves * Wave::width) {
    if (job.span_of(static_cast<int>(bag)).length != bad_length) continue;
    fault = job.fault_in_offsets(static_cast<int>(bag));
    break;
  }
  record(fault, *job.faults);
  return static_cast<bool>(fault);
}

/// Finds faults, and does nothing else.
template <class Wave>
__device__ void audit(const Wave& wave, const AuditParams& params) {
  const Job& job = params.job;
  const std::int64_t threads = params.waves * Wave::width;
  Fault fault;
  for (std::int64_t at = thread_of(wave); at < job.indices.size && !fault; at += threads) {
    const auto position = static_cast<int>(at);
    const Owner owner = job.owner_of(position);
    if (owner.bag.length > 0) fault = job.fault_in_index(position, owner.feature);
  }
  report_faults(wave, params.waves, job, fault);
}

}  // namespace tilewright::embedding
