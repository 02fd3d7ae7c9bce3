#define CCCL_DISABLE_NVTX  // Its ranges would name a library that the caller never called.

#include <array>
#include <cub/device/device_radix_sort.cuh>

#include "embedding/launch.hpp"
#include "embedding/norm.cuh"
#include "embedding/sequence.hpp"
#include "embedding/update.cuh"
#include "ptx/pdl.cuh"
#include "runtime/check.hpp"

namespace tilewright::embedding {
namespace {

/// That leaves a thread 80 registers.
constexpr int min_backward_blocks = 6;

template <class Params, void (*body)(const NativeWave&, const Params&)>
__global__ void __launch_bounds__(block_threads, min_backward_blocks)
    backward_kernel(const __grid_constant__ Params params) {
  static_assert(sizeof(Params) <= 4096);
  ptx::pdl_wait();
  body(NativeWave(), params);
}

constexpr auto start_kernel = backward_kernel<StartParams, start_targets<NativeWave>>;
constexpr auto list_kernel = backward_kernel<ListParams, list_terms<NativeWave>>;
constexpr auto shares_kernel = backward_kernel<NormParams, add_shares<NativeWave>>;
constexpr auto norms_kernel = backward_kernel<NormParams, add_norms<NativeWave>>;
constexpr auto gradient_kernel = backward_kernel<GradientParams, differentiate<NativeWave>>;

/// The kernels that add up runs.
struct RunKernels {
  template <bool is_aligned>
  static RunKernels make() {
    using enum Optimizer;
    return {backward_kernel<UpdateParams, add_pieces<is_aligned, NativeWave>>,
            backward_kernel<UpdateParams, square_rows<is_aligned, NativeWave>>,
            {backward_kernel<UpdateParams, update_rows<sgd, is_aligned, NativeWave>>,
             backward_kernel<UpdateParams, update_rows<rowwise_adagrad, is_aligned, NativeWave>>,
             backward_kernel<UpdateParams, update_rows<adam, is_aligned, NativeWave>>}};
  }

  static RunKernels of(bool is_aligned) { return is_aligned ? make<true>() : make<false>(); }

  runtime::Kernel<UpdateParams> pieces, squares;
  std::array<runtime::Kernel<UpdateParams>, 3> by_optimizer;
};

/// Without storage, it only sets `bytes` to what it needs.
void sort_keys(std::byte* storage, std::size_t& bytes, cub::DoubleBuffer<std::uint64_t>& keys,
               int count, int first_bit, int end_bit, Stream stream) {
  runtime::check(
      cub::DeviceRadixSort::SortKeys(storage, bytes, keys, count, first_bit, end_bit, stream),
      "sort the indices");
}

Scratch scratch_for(std::span<const Job> jobs, std::size_t tables, int widest, std::byte* base) {
  std::size_t sort_bytes = 0;
  cub::DoubleBuffer<std::uint64_t> keys;
  sort_keys(nullptr, sort_bytes, keys, static_cast<int>(count_indices(jobs)), 0, 64, nullptr);
  return {jobs, tables, widest, sort_bytes, base};
}

struct Kernels {
  static constexpr int wave_width = NativeWave::width;

  template <class Params>
  void run(runtime::Kernel<Params> kernel, std::int64_t waves, const Params& params) const {
    if (waves > 0) runtime::launch(kernel, grid_of(waves, wave_width), params, context);
  }

  void start(std::int64_t waves, const StartParams& params) const {
    run(start_kernel, waves, params);
  }
  void list(std::int64_t waves, const ListParams& params) const { run(list_kernel, waves, params); }
  void add_pieces(std::int64_t waves, const UpdateParams& params) const {
    run(RunKernels::of(params.grouping.is_aligned).pieces, waves, params);
  }
  void update(std::int64_t waves, const UpdateParams& params) const {
    const auto optimizer = static_cast<std::size_t>(params.step.optimizer);
    run(RunKernels::of(params.grouping.is_aligned).by_optimizer[optimizer], waves, params);
  }
  void square(std::int64_t waves, const UpdateParams& params) const {
    run(RunKernels::of(params.grouping.is_aligned).squares, waves, params);
  }
  void add_shares(std::int64_t waves, const NormParams& params) const {
    run(shares_kernel, waves, params);
  }
  void add_norms(std::int64_t waves, const NormParams& params) const {
    run(norms_kernel, waves, params);
  }

  void sort(Scratch& scratch, int count, const Keying& keying) const {
    if (count == 0) return;
    cub::DoubleBuffer keys(scratch.keys, scratch.spare_keys);
    sort_keys(scratch.sort_storage, scratch.sort_bytes, keys, count, keying.term_bits,
              keying.term_bits + keying.row_bits, context.stream);
    scratch.keys = keys.Current();
    scratch.spare_keys = keys.Alternate();
  }

  const LaunchContext& context;
};

}  // namespace

std::size_t update_workspace_bytes(std::span<const Job> jobs, std::size_t tables, int widest) {
  return scratch_for(jobs, tables, widest, nullptr).bytes;
}

void launch_update(const Update& update, int widest, bool are_aligned,
                   const LaunchContext& context) {
  run_update(update, scratch_for(update.jobs, update.targets.size(), widest, context.workspace),
             are_aligned, context.gpu->sm_count, Kernels{context});
}

void launch_gradient(const Job& job, Gradient of, const Matrix& result, const Grouping& grouping,
                     const LaunchContext& context) {
  const int terms = terms_per_wave(job.indices.size, grouping.log_lanes, NativeWave::width,
                                   context.gpu->sm_count);
  const std::int64_t waves = ceil_div(std::int64_t{job.indices.size}, terms);
  GradientParams params{job, of, result, grouping, terms, waves};
  params.grouping.is_aligned &= has_plain_gradient(job);
  Kernels{context}.run(gradient_kernel, waves, params);
}

std::vector<EntryPoint> backward_entry_points() {
  const RunKernels vectors = RunKernels::of(true);
  const RunKernels items = RunKernels::of(false);
  return {entry_point("embedding_start_targets", start_kernel),
          entry_point("embedding_list_terms", list_kernel),
          entry_point("embedding_add_pieces", vectors.pieces),
          entry_point("embedding_add_pieces_unaligned", items.pieces),
          entry_point("embedding_sgd", vectors.by_optimizer[0]),
          entry_point("embedding_sgd_unaligned", items.by_optimizer[0]),
          entry_point("embedding_adagrad", vectors.by_optimizer[1]),
          entry_point("embedding_adagrad_unaligned", items.by_optimizer[1]),
          entry_point("embedding_adam", vectors.by_optimizer[2]),
          entry_point("embedding_adam_unaligned", items.by_optimizer[2]),
          entry_point("embedding_square_rows", vectors.squares),
          entry_point("embedding_square_rows_unaligned", items.squares),
          entry_point("embedding_add_shares", shares_kernel),
          entry_point("embedding_add_norms", norms_kernel),
          entry_point("embedding_gradient", gradient_kernel)};
}

}  // namespace tilewright::embedding
