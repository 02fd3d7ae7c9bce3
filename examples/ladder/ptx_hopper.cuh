// The instructions of V09 (sm_90a).
#pragma once

#include <cuda.h>

#include <cstdint>

#include "ladder/ptx_ampere.cuh"

#ifdef __CUDACC__  // On a CPU, the tests bring models of these.
namespace ladder::ptx {

/// A barrier in shared memory. A phase ends when its arrivals are in, and the bytes that they
/// announced have landed. Then the next phase begins.
class Mbarrier {
 public:
  /// The fence shows the barrier to the copy engine.
  __device__ void init(int arrivals) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1;"
        "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(&state_)),
        "r"(arrivals)
        : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&state_))
                 : "memory");
  }

  __device__ void arrive_and_expect(int bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&state_)),
        "r"(bytes)
        : "memory");
  }

  /// Waits for the end of a phase: the current one, or the one before. The first is phase 0.
  __device__ void wait(int phase) const {
    asm volatile(
        "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;"
        "  @!ended bra again; }" ::"r"(shared_address(&state_)),
        "r"(phase % 2)
        : "memory");
  }

 private:
  std::uint64_t state_;
};

/// Starts to copy the box at (`row`, `col`) of a matrix. What lies outside arrives as zeros, so
/// `landed` always counts a whole box's bytes.
__device__ inline void tma_load(void* to, const CUtensorMap& map, int row, int col,
                                Mbarrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
      "l"(&map), "r"(col), "r"(row), "r"(shared_address(&landed))
      : "memory");
}

/// Must come between other uses of the accumulators' registers and `wgmma`.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

/// A warpgroup starts acc[64, 256] += a[64, 16] b[16, 256], from descriptors of two row-major
/// tiles. Warp w has the 16 rows from 16 w, laid out as by an `mma` for each eight columns.
__device__ inline void wgmma(float (&acc)[32][4], std::uint64_t a, std::uint64_t b) {
#define LADDER_4(i) "+f"(acc[i][0]), "+f"(acc[i][1]), "+f"(acc[i][2]), "+f"(acc[i][3])
#define LADDER_16(i) LADDER_4(i), LADDER_4((i) + 1), LADDER_4((i) + 2), LADDER_4((i) + 3)
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 {"
      " %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"
      " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"
      " %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"
      " %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63,"
      " %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79,"
      " %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95,"
      " %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111,"
      " %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, "
      "%127"
      "}, %128, %129,"
      " 1, 1, 1,"  // Add to the accumulators, and negate neither operand.
      " 0, 1;"     // A's rows run along K, and B's across it.
      : LADDER_16(0), LADDER_16(4), LADDER_16(8), LADDER_16(12), LADDER_16(16), LADDER_16(20),
        LADDER_16(24), LADDER_16(28)
      : "l"(a), "l"(b));
#undef LADDER_16
#undef LADDER_4
}

/// Closes a group of this warpgroup's products.
__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the latest `groups`.
template <int groups>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(groups) : "memory");
}

/// Waits for them all. The compiler takes `wgmma` for synchronous, and must be kept from reading
/// the accumulators any earlier.
__device__ inline void wgmma_finish(float (&acc)[32][4]) {
  wgmma_wait<0>();
#pragma unroll
  for (int i = 0; i < 128; ++i) asm volatile("" : "+f"(acc[i / 4][i % 4])::"memory");
}

}  // namespace ladder::ptx
#endif
