// The `skinny_mma` and `skinny_unaligned` families.
#include "gemm/families.hpp"
#include "gemm/sm80_skinny/kernel.hpp"

namespace tilewright::sm80_skinny {
namespace {

class SkinnyMmaFamily final : public Family {
 public:
  SkinnyMmaFamily(const Format& format, Weight weight, Design design)
      : Family({.name = family_name(weight == Weight::unaligned ? "skinny_unaligned" : "skinny_mma",
                                    format),
                .dtypes = {f16, bf16},
                .format = &format,
                .min_architecture = 80,
                .max_architecture = any_later_architecture,
                .design = design}),
        weight_(weight) {}

  [[nodiscard]] std::vector<Config> configs() const override {
    const Reach reach = weight_ == Weight::aligned ? Reach::aligned : Reach::along_k;
    std::vector<Config> all;
    for (const Layout& layout : layouts) {
      if (layout.weight != weight_) continue;
      for (const int split : {1, 2, 3, 4, 6, 8, 16, 32}) {
        all.push_back({.family = this,
                       .min_m = layout.tile_m == 16 ? 1 : layout.tile_m / 2 + 1,
                       .max_m = layout.tile_m,
                       .tile_m = layout.tile_m,
                       .tile_n = layout.tile_n,
                       .tile_k = layout.tile_k,
                       .stages = layout.stages,
                       .split = split,
                       .threads = threads,
                       .shared_bytes = layout.shared_bytes({f16, traits().format}),
                       .a_reach = reach,
                       .b_reach = weight_ == Weight::unaligned ? Reach::any : reach,
                       .blocks_per_sm = 2,
                       .store_width = 8});
      }
    }
    return all;
  }

  [[nodiscard]] Refusal refusal(const Config& config, const Problem& problem,
                                const Profile& profile) const override {
    if (const Refusal reason = SplitScheduler::refusal(config, problem)) return reason;
    if (workspace_bytes(config, problem, profile) > 64'000'000) {
      return "its partial sums would need over 64 MB of workspace";
    }
    return {};
  }

  [[nodiscard]] std::size_t workspace_bytes(const Config& config, const Problem& problem,
                                            const Profile&) const override {
    if (config.split == 1) return 0;
    return sizeof(float) * config.tile_m * config.tile_n * SplitScheduler(config, problem).blocks();
  }

  void launch(const Config& config, const Product& product,
              const LaunchContext& context) const override {
    const Problem& problem = product.problem;
    const Epilogue epilogue(product);
    const int index = index_of(config);
    const Layout& layout = layouts.at(index);
    const Lines lines(product.operands.b.transposed(), problem.n, problem.k);
    const Params<SplitScheduler> params{
        .scheduler = SplitScheduler(config, problem),
        .weight = b_of(product),
        .tokens = a_of(product),
        .unaligned_weight = lines,
        .weight_major = weight_ == Weight::unaligned ? lines.major : problem.b.major,
        .token_major = problem.a.major,
        .weight_is_constant = product.operands.b.is_constant,
        .workspace = reinterpret_cast<PartialFragment*>(context.workspace),
        .store_mode = FragmentMode(epilogue, problem.accumulate, /*takes_scales=*/false),
        .epilogue = epilogue,
        .codebook = product.operands.codebook,
        .weight_bytes = layout.weight_bytes(problem.b)};
    const int blocks = params.scheduler.blocks();
    runtime::launch(
        kernel_for<SplitScheduler>(problem, index),
        {.blocks = blocks, .threads = threads, .shared_bytes = layout.shared_bytes(problem.b)},
        params, context);
    if (config.split == 1) return;
    runtime::launch(reduction_for<SplitScheduler>(problem.dtype(), problem.accumulate),
                    {.blocks = blocks / config.split, .threads = threads, .is_reduction = true},
                    {layout, params}, context);
  }

  [[nodiscard]] const void* entry_point(const Config& config) const override {
    const Problem typical{.a = {.dtype = f16, .major = Major::k},
                          .b = {.dtype = f16, .format = traits().format, .major = Major::k}};
    return reinterpret_cast<const void*>(kernel_for<SplitScheduler>(typical, index_of(config)));
  }

 private:
  [[nodiscard]] int index_of(const Config& config) const {
    const auto matches = [&](const Layout& layout) {
      return layout.tile_m == config.tile_m && layout.weight == weight_;
    };
    return static_cast<int>(std::ranges::find_if(layouts, matches) - layouts.begin());
  }

  Weight weight_;
};

}  // namespace

void add_families(Families& all, const Format& format) {
  const auto add = [&](Weight weight, Design design) {
    all.push_back(std::make_unique<SkinnyMmaFamily>(format, weight, design));
  };
  if (!format.is_packed()) {
    add(Weight::aligned, Design::skinny_mma);
    add(Weight::unaligned, Design::skinny_unaligned);
  } else {
    add(packed_kind(format),
        format.is_quantized() ? Design::skinny_mma_quantized : Design::skinny_mma);
  }
}

std::vector<EntryPoint> reduction_entry_points() {
  const auto named = [](const char* name, DType dtype, DType accumulate) {
    const auto kernel = reduction_for<SplitScheduler>(dtype, accumulate);
    return EntryPoint{.name = name,
                      .function = reinterpret_cast<const void*>(kernel),
                      .threads = threads,
                      .min_architecture = 80};
  };
  return {named("skinny_reduce_f16", f16, f32), named("skinny_reduce_bf16", bf16, f32),
          named("skinny_reduce_f16_into_f16", f16, f16)};
}

}  // namespace tilewright::sm80_skinny
