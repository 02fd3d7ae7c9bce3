// The wgmma kernel's compact instances. Only a product of a few microseconds needs one.
#include "gemm/sm90_tiled/kernel.cuh"

namespace tilewright::sm90_tiled {

runtime::Kernel<Params<TileScheduler>> compact_kernel_for(Tile tile) {
  if (tile.m != group_m) return nullptr;
  return with_constant<32, 64, 128>(tile.n, []<class Width>(Width) {
    return runtime::Kernel<Params<TileScheduler>>(
        wgmma_kernel<TileScheduler, Dense, f16, group_m, Width::value, /*compact=*/true>);
  });
}

}  // namespace tilewright::sm90_tiled
