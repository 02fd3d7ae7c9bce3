// Barriers for some of a block's warps.
#pragma once

namespace tilewright::ptx {

/// It passes when so many threads, in whole warps, have arrived.
class NamedBarrier {
 public:
  /// `__syncthreads` and `sync_block` have the two before index 0.
  __device__ NamedBarrier(int index, int threads) : id_(2 + index), threads_(threads) {}

  __device__ void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(id_), "r"(threads_) : "memory");
  }

  __device__ void arrive_and_wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(id_), "r"(threads_) : "memory");
  }

 private:
  int id_, threads_;
};

}  // namespace tilewright::ptx
