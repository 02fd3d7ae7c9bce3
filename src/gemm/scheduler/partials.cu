#include "gemm/scheduler/partials.hpp"

#include "gemm/epilogue/coalesced_store.cuh"
#include "ptx/pdl.cuh"
#include "runtime/entry_point.hpp"
#include "runtime/launch.hpp"

namespace tilewright {
namespace {

constexpr int warps = 4;

struct Params {
  TileScheduler scheduler;
  Partials partials;
  Divisor patches_a_tile, patches_a_strip;
  DType accumulate;
  TileEpilogue epilogue;
};

/// A warp for each patch.
__global__ void __launch_bounds__(warps* ptx::warp_size)
    add_partials_kernel(const __grid_constant__ Params params) {
  __shared__ __align__(16) std::byte scratch[warps][CoalescedStore::scratch_bytes];
  const TileScheduler& scheduler = params.scheduler;
  const int index = static_cast<int>(blockIdx.x) * warps + ptx::warp_index();
  const int tile = index / params.patches_a_tile;
  const int patch = index % params.patches_a_tile;
  const int row = patch / params.patches_a_strip * CoalescedStore::rows;
  const int col = patch % params.patches_a_strip * CoalescedStore::cols;
  const TilePlace place = scheduler.place_of(scheduler.whole_tiles() + tile);
  const TileScheduler::Slots slots = scheduler.slots_of(tile);
  const float4* part = params.partials.fragment(slots.first, row, col) + ptx::lane_index();

  ptx::pdl_wait();
  ptx::pdl_trigger();
  if (place.row + row >= params.epilogue.rows || place.col + col >= params.epilogue.cols) return;

  float4 totals[CoalescedStore::fragments];
#pragma unroll
  for (int i = 0; i < CoalescedStore::fragments; ++i) totals[i] = part[i * ptx::warp_size];
  // Few warps may have many slots to add, so each keeps many loads in flight.
  constexpr int at_once = 7;
#pragma unroll 1
  for (int first = 1; first < slots.count; first += at_once) {
    float4 parts[at_once][CoalescedStore::fragments];
    const auto for_each_part = [&](auto visit) {
      for_each_index<at_once * CoalescedStore::fragments>([&](int i) {
        const int slot = i / CoalescedStore::fragments;
        if (first + slot < slots.count) visit(slot, i % CoalescedStore::fragments);
      });
    };
    for_each_part([&](int slot, int i) {
      parts[slot][i] = part[(first + slot) * params.partials.slot_size() + i * ptx::warp_size];
    });
    with_constant<f32, f16>(params.accumulate, [&]<class Type>(Type) {
      for_each_part([&](int slot, int i) {
        totals[i] = add_partials(totals[i], parts[slot][i], Type::value);
      });
    });
  }
  CoalescedStore(params.epilogue, ptx::shared_address(scratch[ptx::warp_index()]))
      .store_fragments(params.epilogue.is_transposed,
                       {place.batch, place.row + row, place.col + col},
                       [&](int i) { return totals[i]; });
}

}  // namespace

EntryPoint partials_entry_point() {
  return {.name = "add_partials",
          .function = reinterpret_cast<const void*>(add_partials_kernel),
          .threads = warps * ptx::warp_size,
          .min_architecture = 80};
}

void finish_shared_tiles(const TileScheduler& scheduler, const Product& product,
                         const LaunchContext& context) {
  if (scheduler.workspace_bytes() == 0) return;
  const int patches_a_strip = scheduler.tile_n() / CoalescedStore::cols;
  const int patches_a_tile = scheduler.tile_m() / CoalescedStore::rows * patches_a_strip;
  runtime::launch(add_partials_kernel,
                  {.blocks = scheduler.shared_tiles() * patches_a_tile / warps,
                   .threads = warps * ptx::warp_size,
                   .is_reduction = true},
                  Params{.scheduler = scheduler,
                         .partials = Partials(context.workspace, scheduler),
                         .patches_a_tile = Divisor(patches_a_tile),
                         .patches_a_strip = Divisor(patches_a_strip),
                         .accumulate = product.problem.accumulate,
                         .epilogue = TileEpilogue(product)},
                  context);
}

}  // namespace tilewright
