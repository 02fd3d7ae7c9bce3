// V09: TMA and wgmma.
//
// V08's threads still compute every address, and carry every operand through their registers. Here
// the warps specialise. A producer warp asks the copy engine, TMA, for whole tiles, which arrive
// swizzled and with zeros past the edges. Two consumer warpgroups issue wgmma, which reads shared
// memory by itself. Both are asynchronous, so each pipeline stage has a full and an empty barrier.
#include <cudaTypedefs.h>

#include "ladder/ptx_hopper.cuh"
#include "ladder/tile.cuh"

namespace ladder::v09 {
namespace {

constexpr int warpgroup_size = 4 * warp_size;
constexpr int consumers = 2 * warpgroup_size;
constexpr Shape shape{.m = 128, .n = 256, .k = 64, .threads = consumers + warp_size};
constexpr int stages = 4;

/// The swizzle is V08's, in rows of 128 bytes. So tiles are made of boxes of 64 x 64.
constexpr int side = 64;
using Box = __half[side][side];
static_assert(shape.k == side);

struct Stage {
  Box a[shape.m / side];
  Box b[shape.n / side];
};

struct Pipeline {
  Stage data[stages];
  ptx::Mbarrier full[stages];
  ptx::Mbarrier empty[stages];
};

/// Tells wgmma where an operand starts, and how it goes on. Distances count 16 bytes.
__device__ std::uint64_t descriptor(const __half* start) {
  constexpr std::uint64_t swizzle_of_128_bytes = 1;
  constexpr std::uint64_t eight_rows = 8 * side * sizeof(__half) / 16;
  constexpr std::uint64_t next_box = sizeof(Box) / 16;
  const std::uint32_t address = (ptx::shared_address(start) & 0x3FFFF) / 16;
  return swizzle_of_128_bytes << 62 | eight_rows << 32 | next_box << 16 | address;
}

/// Run by one thread of the producer warp, as far ahead as the stages allow.
__device__ void produce(Pipeline& pipeline, const CUtensorMap& a, const CUtensorMap& b,
                        Corner corner, int steps) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = step % stages;
    if (step >= stages) pipeline.empty[stage].wait(step / stages - 1);
    ptx::Mbarrier& full = pipeline.full[stage];
    full.arrive_and_expect(sizeof(Stage));
    for (int i = 0; i < shape.m / side; ++i) {
      ptx::tma_load(pipeline.data[stage].a[i], a, corner.row + i * side, step * shape.k, full);
    }
    for (int i = 0; i < shape.n / side; ++i) {
      ptx::tma_load(pipeline.data[stage].b[i], b, step * shape.k, corner.col + i * side, full);
    }
  }
}

/// Run by each consumer warpgroup, for 64 rows of the tile.
__device__ void consume(Pipeline& pipeline, const Gemm<__half>& gemm, int steps) {
  const int group = threadIdx.x / warpgroup_size;
  const int warp = threadIdx.x / warp_size;
  const int lane = threadIdx.x % warp_size;

  float acc[shape.n / 8][4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Stage& stage = pipeline.data[step % stages];
    pipeline.full[step % stages].wait(step / stages);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < shape.k; k += 16) {
      ptx::wgmma(acc, descriptor(&stage.a[group][0][k]), descriptor(&stage.b[0][k][0]));
    }
    ptx::wgmma_commit();
    // Waiting only for the step before keeps the tensor cores busy.
    ptx::wgmma_wait<1>();
    if (step > 0 && lane == 0) pipeline.empty[(step - 1) % stages].arrive();
  }
  ptx::wgmma_finish(acc);

  Epilogue<__half, shape>(gemm).write<2>(acc, [&](int fragment, int i) {
    const Place place = place_in_fragment(i);
    return Place{16 * warp + place.row, 8 * fragment + place.col};
  });
}

__global__ void __launch_bounds__(shape.threads, 1)
    tma_wgmma(Gemm<__half> gemm, const __grid_constant__ CUtensorMap a,
              const __grid_constant__ CUtensorMap b) {
  auto& pipeline = ptx::dynamic_shared<Pipeline>();
  if (threadIdx.x == 0) {
    for (ptx::Mbarrier& full : pipeline.full) full.init(1);
    for (ptx::Mbarrier& empty : pipeline.empty) empty.init(consumers / warp_size);
  }
  __syncthreads();

  const auto steps = static_cast<int>(ceil_div(gemm.depth(), shape.k));
  if (threadIdx.x < consumers) {
    consume(pipeline, gemm, steps);
  } else if (threadIdx.x == consumers) {
    produce(pipeline, a, b, corner_of_block<shape>(gemm), steps);
  }
}

/// Describes a matrix and its boxes to TMA. Only the driver can, and the runtime finds it for us.
bool encode(CUtensorMap& map, const Matrix<const __half>& matrix) {
  static const auto encode_tiled = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.cols),
                              static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t pitch_bytes[] = {matrix.pitch * sizeof(__half)};
  const cuuint32_t box[] = {side, side};
  const cuuint32_t element_steps[] = {1, 1};
  return encode_tiled != nullptr &&
         encode_tiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, const_cast<__half*>(matrix.data),
                      sizes, pitch_bytes, box, element_steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

/// TMA takes aligned rows, coordinates of 32 bits and a pitch of 40.
bool tma_can_read(const Matrix<const __half>& matrix) {
  const auto fits = [](std::int64_t size) { return size > 0 && size <= INT_MAX - shape.n; };
  return matrix.is_aligned() && fits(matrix.rows) && fits(matrix.cols) &&
         matrix.pitch * sizeof(__half) < std::uint64_t{1} << 40;
}

}  // namespace

bool steps_down(const Gemm<__half>& gemm) { return !tma_can_read(gemm.a) || !tma_can_read(gemm.b); }

cudaError_t run(const Gemm<__half>& gemm, cudaStream_t stream) {
  if (steps_down(gemm)) return v08::run(gemm, stream);
  CUtensorMap a;
  CUtensorMap b;
  if (!encode(a, gemm.a) || !encode(b, gemm.b)) return cudaErrorNotSupported;
  return launch(tma_wgmma, shape, sizeof(Pipeline), stream, gemm, a, b);
}

}  // namespace ladder::v09
