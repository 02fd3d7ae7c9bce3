// The shared-memory barrier that counts arrivals and bytes (sm_90).
#pragma once

#include <cstdint>

namespace tilewright::ptx {

/// A phase ends when its arrivals are in and its expected bytes have landed. Phases are told
/// apart by parity only, so a waiter must never fall two behind.
class Barrier {
 public:
  static constexpr int bytes = 8;

  explicit __device__ Barrier(std::uint32_t shared_address) : address_(shared_address) {}

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  __device__ void arrive_expecting(int byte_count) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(byte_count)
                 : "memory");
  }

  /// Does not block.
  [[nodiscard]] __device__ bool has_passed(int parity) const {
    std::uint32_t passed = 0;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
        "  selp.u32 %0, 1, 0, p; }"
        : "=r"(passed)
        : "r"(address()), "r"(parity)
        : "memory");
    return passed != 0;
  }

  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred p; retry: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "  @!p bra retry; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  [[nodiscard]] __device__ std::uint32_t address() const { return address_; }

 private:
  std::uint32_t address_;
};

/// Makes initialised barriers visible to the copy engine and to the rest of the cluster.
__device__ inline void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

}  // namespace tilewright::ptx
