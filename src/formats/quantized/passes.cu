// One kernel serves every pass and format. It runs once for a weight, so its size matters more than
// its speed.
#include <algorithm>
#include <cstdint>

#include "formats/quantized/passes.hpp"
#include "formats/quantized/run.hpp"
#include "ptx/pdl.cuh"
#include "runtime/mailbox.hpp"

namespace tilewright::quantized {
namespace {

constexpr int threads = 128;

struct Params {
  Pass pass;
  Job job;
  runtime::Mailbox::Slot faults;
  std::int64_t items = job.items(pass);
};

__global__ void __launch_bounds__(threads, 8) pass_kernel(const __grid_constant__ Params params) {
  ptx::pdl_wait();
  // The loop turns once, unless there are more items than a grid can have threads.
  for (std::int64_t item = std::int64_t{blockIdx.x} * threads + threadIdx.x; item < params.items;
       item += std::int64_t{gridDim.x} * threads) {
    const Fault::Rank fault = run_item(params.pass, params.job, item);
    if (fault != Fault::none) params.faults.post(fault);
  }
}

void launch(const Params& params, const LaunchContext& context) {
  if (params.items == 0) return;
  const std::int64_t blocks = std::min(ceil_div(params.items, threads), runtime::max_blocks);
  runtime::launch(pass_kernel, {.blocks = blocks, .threads = threads}, params, context);
}

}  // namespace

std::vector<EntryPoint> pass_entry_points() {
  return {{"passes", reinterpret_cast<const void*>(pass_kernel), threads}};
}

Fault::Rank run_on_gpu(std::initializer_list<Pass> passes, const Job& job,
                       const LaunchContext& context) {
  runtime::Mailbox mailbox(context.device, context.stream);
  for (const Pass pass : passes) launch({pass, job, mailbox.slot()}, context);
  return mailbox.collect();
}

void launch(Pass pass, const Job& job, const LaunchContext& context) {
  launch({pass, job}, context);
}

}  // namespace tilewright::quantized
