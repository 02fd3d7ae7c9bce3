// The `tiny_mma` and `tiny_ffma` families: the host's side of a launch.
#include <algorithm>
#include <cstdint>

#include "gemm/epilogue/plain.hpp"
#include "gemm/families.hpp"
#include "gemm/tiny/kernel.hpp"

namespace tilewright::tiny {
namespace {

/// As many as an SM has registers for.
constexpr int threads_an_sm = 1024;

/// Each one's share of Hopper's shared memory.
constexpr int bytes_a_thread = 216;

/// A smaller group is not worth a block.
constexpr int least_group_bytes = 3 << 10;

class TinyFamily final : public Family {
 public:
  explicit TinyFamily(DType dtype)
      : Family({.name = dtype == f32 ? "tiny_ffma" : "tiny_mma",
                .dtypes = dtypes_like(dtype),
                .min_architecture = 80,
                .max_architecture = any_later_architecture,
                .summation = dtype == f32 ? Summation::scalar : Summation::mma,
                .design = dtype == f32 ? Design::tiny_ffma : Design::tiny_mma,
                .tiny_granule = dtype == f32 ? thread_tile : warp_tile}) {}

  [[nodiscard]] std::vector<Config> configs() const override {
    // An f32 matrix is twice as large, and a group must have several to keep its warps busy.
    const int threads = traits().design == Design::tiny_ffma ? 256 : 128;
    return {{.family = this,
             .tile_m = max_side,
             .tile_n = max_side,
             .tile_k = max_side,
             .threads = threads,
             .shared_bytes = threads * bytes_a_thread,
             .a_reach = Reach::any,
             .b_reach = Reach::any}};
  }

  [[nodiscard]] Refusal refusal(const Config&, const Problem& problem,
                                const Profile&) const override {
    constexpr std::int64_t limit = INT32_MAX / 2;  // Leaves room to round up to a group.
    if (problem.is_empty() || problem.k == 0) return "the product is empty";
    if (std::max(problem.m, problem.batch) > limit) return "M or the batch does not fit in 30 bits";
    return {};
  }

  void launch(const Config& config, const Product& product,
              const LaunchContext& context) const override {
    const Epilogue epilogue(product);
    const GpuProperties& gpu = *context.gpu;
    const int blocks_per_sm =
        std::min(threads_an_sm / config.threads, gpu.blocks_with_shared_bytes(config.shared_bytes));
    const Plan plan(product, is_plain(epilogue),
                    {.room = config.shared_bytes,
                     .least_bytes = least_group_bytes,
                     .sms = gpu.sm_count,
                     .blocks_per_sm = blocks_per_sm});
    runtime::launch(
        kernel_for(product.problem.dtype(), product.problem.accumulate),
        {.blocks = plan.blocks(), .threads = config.threads, .shared_bytes = plan.shared_bytes()},
        {.plan = plan,
         .first_wave = runtime::uses_pdl(gpu) ? gpu.sm_count * blocks_per_sm : 0,
         .epilogue = epilogue},
        context);
  }

  [[nodiscard]] const void* entry_point(const Config&) const override {
    return reinterpret_cast<const void*>(kernel_for(traits().dtypes.front(), f32));
  }
};

}  // namespace

void add_families(Families& all, const Format& format) {
  if (format.is_packed()) return;
  for (const DType dtype : {f16, f32}) all.push_back(std::make_unique<TinyFamily>(dtype));
}

}  // namespace tilewright::tiny
