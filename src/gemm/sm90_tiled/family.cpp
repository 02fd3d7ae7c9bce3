// The `wgmma` families: their configurations, and the host's side of a launch.
#include <utility>

#include "formats/all.hpp"
#include "gemm/families.hpp"
#include "gemm/mainloop/arithmetic.hpp"
#include "gemm/sm90_tiled/kernel.hpp"

namespace tilewright::sm90_tiled {
namespace {

/// A wide tile has so many partial sums that a narrower one with a smaller split does better.
constexpr int max_split_of(Tile tile) {
  if (tile.n <= tile.m) return 16;
  return 2 * tile.n <= 3 * tile.m ? 4 : 1;
}

/// A, or B^T.
struct Side {
  Input input;
  Descriptor descriptor;
  int tile;
  int sharers;
  int offset;  ///< In a stage.
  bool is_read_once, is_constant;
};

/// Fills in an input's tensor maps and feeds.
void describe(const Side& side, std::int64_t batch, std::span<CUtensorMap> maps,
              std::span<Feed, 2> feeds) {
  const Descriptor& descriptor = side.descriptor;
  const auto plan_of = [&](int rows, int sharers, int rank) {
    return with_format(*descriptor.format, [&]<class F>(F) {
      return F::tma_plan(
          side.input, descriptor, batch,
          {.rows = rows, .sharers = sharers, .rank = rank, .is_read_in_place = true});
    });
  };
  const auto encode = [&](const TmaPlan& plan, int first) {
    for (int i = 0; i < plan.planes; ++i)
      maps[first + 2 * i] = runtime::make_tensor_map(plan.tensors.at(i));
  };
  const Edge edge{.major = descriptor.major,
                  .length = round_up(side.input.length, descriptor.is_packed() ? strip_rows : 1),
                  .tile = side.tile,
                  .sharers = side.sharers,
                  .row_bytes = row_bytes(*descriptor.format, descriptor.dtype)};
  const TmaPlan whole = plan_of(side.tile, side.sharers, 0);
  encode(whole, 0);
  if (edge.short_rows() > 0) encode(plan_of(edge.short_rows(), 1, 0), 1);

  feeds[0] =
      feeds[1] = {.boxes = whole.boxes,
                  .edge = edge,
                  .map_step = static_cast<std::uint8_t>(2 * (whole.planes - 1)),
                  .is_read_once = side.is_read_once && (side.input.batch_stride != 0 || batch == 1),
                  .is_constant = side.is_constant};
  if (side.sharers > 1) feeds[1].boxes = plan_of(side.tile, side.sharers, 1).boxes;
  for (Feed& feed : feeds) feed.boxes.offset += side.offset;
}

class WgmmaFamily final : public Family {
 public:
  WgmmaFamily(const Format& format, DType dtype)
      : Family({.name = family_name("wgmma", format, dtype),
                .dtypes = dtypes_like(dtype),
                .format = &format,
                .weight_is_a = true,
                .min_architecture = 90,
                .max_architecture = 90,
                .summation = Summation::wgmma,
                .design = Design::wgmma,
                .rounds_to_tf32 = dtype == f32}),
        a_{.dtype = dtype, .format = &format} {}

  [[nodiscard]] std::vector<Config> configs() const override {
    std::vector<Config> all;
    for (const Tile tile : tiles_of(a_.is_packed(), a_.dtype)) {
      // Clusters of four would idle 12 of an H100's SMs.
      for (const auto& [cluster_m, cluster_n] : {std::pair(1, 1), {2, 1}, {1, 2}}) {
        if (cluster_m * cluster_n > 1 && tile.m == group_m) continue;
        Config config = config_of(tile);
        config.cluster_m = cluster_m;
        config.cluster_n = cluster_n;
        all.push_back(config);
        // A schedule that shares tiles balances the SMs itself, and needs few widths.
        if (tile.n % panel_rows != 0) continue;
        for (const int split : {2, 3, 4, 6, 8, 16}) {
          if (split <= max_split_of(tile)) all.emplace_back(config).split = split;
        }
        if (tile.m != group_m) all.emplace_back(config).stream_k = true;
      }
    }
    return all;
  }

  [[nodiscard]] Refusal refusal(const Config& config, const Problem& problem,
                                const Profile& profile) const override {
    return TileScheduler::refusal(config, problem, slots_of(config, profile));
  }

  [[nodiscard]] std::size_t workspace_bytes(const Config& config, const Problem& problem,
                                            const Profile& profile) const override {
    return TileScheduler(config, problem, slots_of(config, profile)).workspace_bytes();
  }

  void launch(const Config& config, const Product& product,
              const LaunchContext& context) const override {
    const auto& [problem, operands] = product;
    const Tile tile{config.tile_m, config.tile_n};
    const int slots = slots_of(config, *context.gpu);
    const TileScheduler scheduler(config, problem, slots);
    const Epilogue epilogue = epilogue_of_tiles(product);
    Params<TileScheduler> params{
        .stores_by_tma = tile.n >= config.store_width &&
                         tma_store::can_store(epilogue, prefetches_scales(a_.dtype)),
        .a_major = problem.a.major,
        .b_major = problem.b.major,
        .dtype = problem.dtype(),
        .accumulate = problem.accumulate,
        .cluster_m = config.cluster_m,
        .cluster_n = config.cluster_n,
        .workers = Workers(config, scheduler, slots),
        .layout = Layout(tile, problem.a, problem.b.major),
        .scheduler = scheduler,
        .partials = Partials(context.workspace, scheduler),
        .epilogue = epilogue};
    const std::span<CUtensorMap> maps(params.maps);
    describe({a_of(product), problem.a, tile.m, config.cluster_n, 0,
              problem.n <= scheduler.tile_n(), operands.a.is_constant},
             problem.batch, maps.subspan(first_map_of(false)), params.feeds[0]);
    describe({b_of(product), problem.b, tile.n, config.cluster_m, params.layout.b_offset,
              problem.m <= scheduler.tile_m(), operands.b.is_constant},
             problem.batch, maps.subspan(first_map_of(true)), params.feeds[1]);
    if (params.stores_by_tma)
      params.d_map = tma_store::map_of(epilogue, problem.batch, a_.is_packed());
    runtime::launch(kernel_for<TileScheduler>(a_, tile),
                    {.blocks = params.workers.count() * params.cluster(),
                     .threads = config.threads,
                     .shared_bytes = params.layout.total_bytes,
                     .cluster = params.cluster()},
                    params, context);
    finish_shared_tiles(scheduler, product, context);
  }

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    return reinterpret_cast<const void*>(
        kernel_for<TileScheduler>(a_, {config.tile_m, config.tile_n}));
  }

 private:
  [[nodiscard]] Config config_of(Tile tile) const {
    const Layout layout(tile, a_, Major::k);
    return {.family = this,
            .tile_m = tile.m,
            .tile_n = tile.n,
            .tile_k = slab_k(a_.dtype),
            .stages = layout.stages,
            .threads = threads_of(tile.m),
            .shared_bytes = layout.total_bytes,
            .a_reach = reach_of(a_.is_packed(), a_.dtype),
            .b_reach = reach_of(false, a_.dtype),
            .blocks_per_sm = blocks_per_sm(tile.m),
            .store_width = tma_store::box_width(a_.is_packed())};
  }

  Descriptor a_;
};

}  // namespace

void add_families(Families& all, const Format& format) {
  for (const DType dtype : {f16, e4m3, f32}) {
    if (takes(format, dtype)) all.push_back(std::make_unique<WgmmaFamily>(format, dtype));
  }
}

}  // namespace tilewright::sm90_tiled
