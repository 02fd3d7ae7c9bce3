#include "gemm/sm90_tiled/kernel.cuh"

namespace tilewright::sm90_tiled {

template runtime::Kernel<Params<TileScheduler>> instance_in<TileScheduler, 0>(const Descriptor&,
                                                                              Tile);

}  // namespace tilewright::sm90_tiled
