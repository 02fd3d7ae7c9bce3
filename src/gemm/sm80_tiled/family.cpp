// The `mma` families.
#include "gemm/families.hpp"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/scheduler/tiled_family.hpp"
#include "gemm/sm80_tiled/kernel.hpp"

namespace tilewright::sm80_tiled {
namespace {

std::vector<Config> tiles_of(const Format& format) {
  const bool is_packed = format.is_packed();
  std::vector<Config> all;
  for (const Layout& layout : layouts_of(is_packed)) {
    all.push_back(
        {.tile_m = layout.tile_m,
         .tile_n = layout.tile_n,
         .tile_k = layout.tile_k,
         .stages = layout.stages,
         .threads = layout.threads(),
         .shared_bytes = layout.stages * layout.stage_bytes(format),
         .a_reach = reach_of(is_packed, f16),
         .blocks_per_sm = layout.blocks_per_sm,
         // A smaller part reads more shared memory for each multiply.
         .share_of_peak = 0.4F + static_cast<float>(layout.warp_m + layout.warp_n) / 256});
  }
  return all;
}

class MmaFamily final : public TiledFamily {
 public:
  explicit MmaFamily(const Format& format)
      : TiledFamily({.name = family_name("mma", format),
                     .dtypes = {f16, bf16},
                     .format = &format,
                     .weight_is_a = true,
                     .min_architecture = 80,
                     .max_architecture = any_later_architecture,
                     .summation = Summation::mma,
                     .design = Design::mma},
                    tiles_of(format)) {}

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    const Problem typical{.a = {.dtype = f16, .format = traits().format}};
    return reinterpret_cast<const void*>(kernel_for<TileScheduler>(typical, config));
  }

 private:
  void launch_jobs(const Config& config, const TileScheduler& scheduler, const Product& product,
                   const LaunchContext& context) const override {
    runtime::launch(kernel_for<TileScheduler>(product.problem, config),
                    {.blocks = scheduler.jobs(),
                     .threads = config.threads,
                     .shared_bytes = config.shared_bytes},
                    {.scheduler = scheduler,
                     .a = a_of(product),
                     .b = b_of(product),
                     .a_major = product.problem.a.major,
                     .b_major = product.problem.b.major,
                     .partials = Partials(context.workspace, scheduler),
                     .epilogue = TileEpilogue(product)},
                    context);
  }
};

}  // namespace

void add_families(Families& all, const Format& format) {
  // A quantised weight is expanded for the dense family.
  if (!format.is_quantized()) all.push_back(std::make_unique<MmaFamily>(format));
}

}  // namespace tilewright::sm80_tiled
