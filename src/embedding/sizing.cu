// For `make report`, and no part of the library: the lookup of f32 rows as it would be if one wave
// took a whole row, and believed that each of its steps covered `wave_items`.
#include "embedding/pool.cuh"

namespace tilewright::embedding {

template <int dim, int wave_items>
__global__ void __launch_bounds__(block_threads) sized_lookup(PoolParams params) {
  constexpr Access access{32, f32, items_a_lane, ceil_div(dim, wave_items)};
  const NativeWave wave;
  pool_bag<access, true>(wave, params, Task(wave, params));
}

template __global__ void sized_lookup<128, 128>(PoolParams);
template __global__ void sized_lookup<128, 256>(PoolParams);
template __global__ void sized_lookup<256, 128>(PoolParams);
template __global__ void sized_lookup<256, 256>(PoolParams);
template __global__ void sized_lookup<512, 128>(PoolParams);
template __global__ void sized_lookup<512, 256>(PoolParams);

}  // namespace tilewright::embedding
