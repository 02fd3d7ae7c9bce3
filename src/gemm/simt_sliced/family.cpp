// The `skinny_ffma` and `ffma_sliced` families: their configurations, and the host's side of a
// launch. They differ only in their tiles.
#include <algorithm>
#include <cstdlib>

#include "gemm/epilogue/plain.hpp"
#include "gemm/families.hpp"
#include "gemm/scheduler/tiled_family.hpp"
#include "gemm/simt_sliced/kernel.hpp"

namespace tilewright::simt_sliced {
namespace {

/// What a step's other instructions leave to its multiplies, with weights that fit an H200.
double share_of_peak(const Layout& layout) {
  const double multiplies = 1.0 * layout.depth() * layout.thread_m * layout.thread_n;
  const double loads = 1.0 * layout.depth() * (layout.thread_m + layout.thread_n) / quad;
  const double copies =
      (layout.tile_m + 1.0 * layout.tile_n / quad) * layout.tile_k / layout.threads;
  return multiplies / (multiplies + 4 * loads + 10 * copies + 40);
}

/// A launch with PDL puts its blocks on the SMs that come free first, as many as fit, and leaves
/// others idle. So a block asks for enough shared memory to keep an SM to its fair share of them.
int spreading_bytes(const Config& config, int blocks, const GpuProperties& gpu) {
  if (!runtime::uses_pdl(gpu)) return config.shared_bytes;
  // A cluster lives in one GPC, so large ones leave up to an eighth of the SMs over.
  const int sms = gpu.sm_count - (config.split > 2 ? gpu.sm_count / 8 : 0);
  return std::max(config.shared_bytes, gpu.shared_bytes_per_sm / (ceil_div(blocks, sms) + 1));
}

/// Whether K has the shorter stride, in an input of so many rows.
bool is_along_k(const Operand& input, std::int64_t rows) {
  return rows == 1 || std::abs(input.col_stride) <= std::abs(input.row_stride);
}

class SlicedFamily final : public Family {
 public:
  SlicedFamily(std::string_view name, Design design)
      : Family({.name = std::string(name),
                .dtypes = {f32},
                .min_architecture = 80,
                .max_architecture = any_later_architecture,
                .summation = Summation::divided,
                .design = design}) {}

  [[nodiscard]] std::vector<Config> configs() const override {
    const bool is_skinny = traits().design == Design::skinny_ffma;
    std::vector<Config> all;
    for (const Layout& layout : layouts) {
      // The tallest skinny tiles also serve, in several rows, an M that would waste a taller one.
      if (is_skinny ? layout.tile_m > skinny_m : layout.tile_m < skinny_m) continue;
      for (const int split : {1, 2, 3, 4, max_split}) {
        all.push_back({.family = this,
                       .min_m = is_skinny && layout.tile_m > quad ? layout.tile_m / 2 + 1 : 1,
                       .max_m = is_skinny ? std::optional(layout.tile_m) : std::nullopt,
                       .tile_m = layout.tile_m,
                       .tile_n = layout.tile_n,
                       .tile_k = layout.tile_k,
                       .stages = layout.stages,
                       .split = split,
                       .splits_in_cluster = true,
                       .threads = layout.threads,
                       .shared_bytes = layout.shared_bytes(split),
                       .a_reach = Reach::any,
                       .b_reach = is_skinny ? Reach::any : Reach::aligned,
                       .blocks_per_sm = layout.blocks_per_sm,
                       .share_of_peak = static_cast<float>(share_of_peak(layout))});
      }
    }
    return all;
  }

  [[nodiscard]] Refusal refusal(const Config& config, const Problem& problem,
                                const Profile&) const override {
    return RowScheduler::refusal(config, problem);
  }

  void launch(const Config& config, const Product& product,
              const LaunchContext& context) const override {
    const auto& [problem, operands] = product;
    const RowScheduler scheduler(config, problem);
    const Epilogue epilogue(product);
    const Operand b = operands.b.transposed();
    const bool b_is_aligned = problem.b.major != Major::none;
    const Major b_major = b_is_aligned               ? problem.b.major
                          : is_along_k(b, problem.n) ? Major::k
                                                     : Major::mn;
    runtime::launch(
        kernel_for(index_of(config, layouts), problem.a.major, b_major),
        {.blocks = scheduler.blocks(),
         .threads = config.threads,
         .shared_bytes = spreading_bytes(config, scheduler.blocks(), *context.gpu),
         .cluster = config.split},
        {.scheduler = scheduler,
         .a = operands.a,
         .b = b,
         .k = static_cast<int>(problem.k),
         .first_wave =
             runtime::uses_pdl(*context.gpu) ? context.gpu->sm_count * config.blocks_per_sm : 0,
         .a_is_along_k = is_along_k(operands.a, problem.m),
         .b_is_aligned = b_is_aligned,
         .is_plain = is_plain(epilogue),
         .epilogue = epilogue},
        context);
  }

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    return reinterpret_cast<const void*>(kernel_for(index_of(config, layouts), Major::k, Major::k));
  }
};

}  // namespace

void add_families(Families& all, const Format& format) {
  if (format.is_packed()) return;
  all.push_back(std::make_unique<SlicedFamily>("skinny_ffma", Design::skinny_ffma));
  all.push_back(std::make_unique<SlicedFamily>("ffma_sliced", Design::ffma_sliced));
}

}  // namespace tilewright::simt_sliced
