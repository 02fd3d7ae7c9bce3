// The `skinny_tma` families: their configurations, and the host's side of a launch.
#include <algorithm>

#include "formats/all.hpp"
#include "gemm/families.hpp"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/sm90_skinny/kernel.hpp"

namespace tilewright::sm90_skinny {
namespace {

class SkinnyTmaFamily final : public Family {
 public:
  SkinnyTmaFamily(const Format& format, DType dtype)
      : Family({.name = family_name("skinny_tma", format, dtype),
                .dtypes = dtypes_like(dtype),
                .format = &format,
                .min_architecture = 90,
                .max_architecture = 90,
                .summation = Summation::wgmma,
                .design = Design::skinny_tma}),
        weight_{.dtype = dtype, .format = &format, .major = Major::k} {}

  /// Widths and splits let the number of blocks come close to the number of SMs, for any N. The
  /// narrowest tiles serve batch-invariant calls, which cannot split K.
  [[nodiscard]] std::vector<Config> configs() const override {
    constexpr int strip = fragment_n;
    const bool is_packed = weight_.is_packed();
    std::vector<Config> all;
    for (int tile_m = 8; tile_m <= max_tile_m_of(weight_.dtype, is_packed); tile_m *= 2) {
      all.push_back(config_of(tile_m, strip, 1));
      if (!is_packed) all.push_back(config_of(tile_m, strip + strip / 2, 1));
      const int widest = max_tile_n_of(tile_m, weight_.dtype, is_packed);
      for (int tile_n = 2 * strip; tile_n <= widest; tile_n += strip) {
        for (const int split : {1, 2, 3, 4, 6, 8}) all.push_back(config_of(tile_m, tile_n, split));
      }
    }
    return all;
  }

  [[nodiscard]] Refusal refusal(const Config& config, const Problem& problem,
                                const Profile&) const override {
    // A strip is addressed in 16-bit units, and has up to 16 of them for each column.
    if (weight_.is_packed() && problem.k > INT32_MAX / 16 - 128) return "K does not fit in 27 bits";
    return SplitScheduler::refusal(config, problem);
  }

  void launch(const Config& config, const Product& product,
              const LaunchContext& context) const override {
    const Problem& problem = product.problem;
    const SplitScheduler scheduler(config, problem);
    const Layout layout(config, problem.b, scheduler.most_steps());
    const Input tokens = a_of(product);
    const TmaPlan weight = with_format(*weight_.format, [&]<class F>(F) {
      return F::tma_plan(b_of(product), problem.b, problem.batch,
                         {.rows = config.tile_n, .slabs = layout.slabs});
    });
    // TMA is slow to fill rows that lie outside a tensor. Stale ones will do as well: they reach
    // only rows of D that do not exist.
    const int loaded_m = problem.a.major == Major::k ? tokens.length : config.tile_m;
    runtime::BoxedTensor token_boxes =
        Dense::tma_plan(tokens, problem.a, problem.batch, {.rows = loaded_m}).tensors[0];
    if (problem.a.major == Major::mn) token_boxes.box[0] = std::min(loaded_m, panel_rows);
    const Epilogue epilogue(product);
    runtime::launch(
        kernel_for<SplitScheduler>(weight_, config.tile_m),
        {.blocks = scheduler.blocks(),
         .threads = config.threads,
         .shared_bytes = layout.total_bytes,
         .cluster = config.split},
        {.weight_map = runtime::make_tensor_map(weight.tensors[0]),
         .token_map = runtime::make_tensor_map(token_boxes),
         .scheduler = scheduler,
         .tile_n = config.tile_n,
         .tile_k = config.tile_k,
         .dtype = problem.dtype(),
         .accumulate = problem.accumulate,
         .token_major = problem.a.major,
         .weight_major = problem.b.major,
         .weight = b_of(product),
         .weight_boxes = weight.boxes,
         .pacing = pacing_of(config, product, scheduler, layout, *context.gpu),
         .layout = layout,
         .token_bytes = loaded_m * layout.slabs * slab_bytes,
         .tokens_are_batched = tokens.batch_stride != 0,
         .fragments = ceil_div(tokens.length, fragment_m),
         .store_mode = FragmentMode(epilogue, problem.accumulate, prefetches_scales(weight_.dtype)),
         .epilogue = epilogue},
        context);
  }

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    return reinterpret_cast<const void*>(kernel_for<SplitScheduler>(weight_, config.tile_m));
  }

 private:
  [[nodiscard]] Config config_of(int tile_m, int tile_n, int split) const {
    const int slab = slab_k(weight_.dtype);
    const Reach reach = reach_of(weight_.is_packed(), weight_.dtype);
    constexpr int threads_an_sm = 1024;  // As far as registers allow.
    Config config{
        .family = this,
        .min_m = tile_m == 8 ? 1 : tile_m / 2 + 1,
        .max_m = tile_m,
        .tile_m = tile_m,
        .tile_n = tile_n,
        .tile_k = max_slabs(tile_m, weight_.dtype, *weight_.format) * slab,
        .split = split,
        .splits_in_cluster = true,
        .threads = threads_of(tile_n),
        .a_reach = reach,
        .b_reach =
            tile_n % panel_rows == 0 && !weight_.is_packed() ? Reach::aligned : Reach::along_k,
        .blocks_per_sm = threads_an_sm / threads_of(tile_n),
        // A warpgroup multiplies all its columns, even those past the tile.
        .share_of_peak = static_cast<float>(tile_n) / static_cast<float>(round_up(tile_n, group_n)),
        .store_width = 8};
    // Deep stages read longer runs of each row and need fewer barriers, but a pipeline wants four.
    const auto layout = [&] { return Layout(config, weight_, Pipeline::max_stages); };
    while (layout().stages < 4 && config.tile_k > slab) config.tile_k /= 2;
    config.stages = layout().stages;
    config.shared_bytes = layout().total_bytes;
    return config;
  }

  Descriptor weight_;
};

}  // namespace

void add_families(Families& all, const Format& format) {
  for (const DType dtype : {f16, e4m3}) {
    if (takes(format, dtype)) all.push_back(std::make_unique<SkinnyTmaFamily>(format, dtype));
  }
}

}  // namespace tilewright::sm90_skinny
