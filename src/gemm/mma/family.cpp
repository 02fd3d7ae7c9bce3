#include "gemm/mma/kernel.hpp"
#include "gemm/mma/layout.hpp"
#include "gemm/tiled_family.hpp"

namespace tilewright {
namespace {

std::vector<TiledFamily::Tile> tiles() {
  std::vector<TiledFamily::Tile> all;
  all.reserve(mma::layouts.size());
  for (const mma::Layout& layout : mma::layouts) {
    all.push_back({.config = {.tile_m = layout.tile_m,
                              .tile_n = layout.tile_n,
                              .tile_k = mma::tile_k,
                              .stages = layout.stages,
                              .threads = layout.threads(),
                              .shared_bytes = layout.shared_bytes()},
                   .blocks_an_sm = layout.blocks_an_sm,
                   // A small square reads twice as much shared memory for each multiply.
                   .share_of_peak = layout.warp_mn == 64 ? 0.9 : 0.65});
  }
  return all;
}

class MmaFamily final : public TiledFamily {
 public:
  MmaFamily()
      : TiledFamily({.name = "mma",
                     .dtypes = {f16, bf16},
                     .min_architecture = 80,
                     .max_architecture = any_later_architecture},
                    tiles()) {}

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    return mma::entry_point(config);
  }

 private:
  /// Data-centre GPUs from Hopper on reach their rate only with instructions of their own.
  [[nodiscard]] double peak_tflops(const Profile& profile) const override {
    if (profile.architecture == 90) return 0.61 * profile.tensor_tflops;
    return profile.architecture / 10 == 10 ? profile.tensor_tflops / 4 : profile.tensor_tflops;
  }

  void launch_jobs(const Config& config, const TileSchedule& schedule, const Product& product,
                   const LaunchContext& context) const override {
    mma::launch(config, schedule, product, context);
  }
};

}  // namespace

const Family& mma_family() {
  static const MmaFamily family;
  return family;
}

}  // namespace tilewright
