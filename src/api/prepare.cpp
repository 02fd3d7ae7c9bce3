#include "api/prepare.hpp"

#include <array>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "api/locate.hpp"
#include "core/canonical.hpp"
#include "core/dtype.hpp"
#include "core/environment.hpp"
#include "core/message.hpp"
#include "core/validate.hpp"
#include "runtime/architecture.hpp"
#include "runtime/context.hpp"
#include "runtime/device.hpp"
#include "select/pins.hpp"
#include "select/profile_store.hpp"
#include "select/repacking.hpp"
#include "select/sides.hpp"

namespace tilewright {
namespace {

void log_once(const Problem& given, const Profile& profile, const Plan& plan) {
  const Problem problem = oriented(*plan.config, given);
  const auto layout = [](const Descriptor& input, Reach reach) {
    if (input.encoding) return std::string(name_of(input.encoding->format));
    if (input.is_packed()) return std::string(input.format->label);
    return concat(std::array{"along K", "across K", "unaligned"}[static_cast<int>(input.major)],
                  reaches(reach, input.major) ? "" : " (repacked)");
  };
  const std::string line = concat(
      "tilewright: ", problem.m, "x", problem.n, "x", problem.k, " ", name_of(problem.dtype()),
      " to ", name_of(problem.out_dtype), ", batch ", problem.batch, ", A ",
      layout(problem.a, plan.config->a_reach), ", B ", layout(problem.b, plan.config->b_reach),
      ", on ", profile.name, ": ", plan.config->name(), ", predicted ", plan.estimate.us, " us\n");
  static std::mutex mutex;
  static std::set<std::string> logged;
  const std::scoped_lock lock(mutex);
  if (logged.insert(line).second) std::fputs(line.c_str(), stderr);
}

/// Its high bits are the best mixed.
std::uint64_t hash_of(const Problem& p) {
  const auto mixed = [](auto... fields) {
    std::uint64_t hash = 0;
    ((hash = (hash + static_cast<std::uint64_t>(fields)) * 0x9E3779B97F4A7C15), ...);
    return hash;
  };
  // Each round of mixing waits for the last, so the flags share one.
  const auto bits = [](auto... flags) {
    std::uint64_t word = 0;
    ((word = (word << 1) | static_cast<std::uint64_t>(flags)), ...);
    return word;
  };
  return mixed(p.m, p.n, p.k, p.batch, p.a.dtype, p.out_dtype, p.accumulate, p.a.major, p.b.major,
               p.b.encoding ? p.b.encoding->bytes() : 0,
               bits(p.tf32, p.is_packed(), p.batch_invariant, p.a.is_shared, p.b.is_shared,
                    p.a.is_constant, p.b.is_constant, p.d_runs_along_m, p.reads_c,
                    p.has_smooth_activation, p.has_aligned_output));
}

}  // namespace

const Profile& profile_of(int device) {
  std::ignore = runtime::properties_of(device);  // It says why, if this GPU is unusable.
  static const std::vector<Profile> profiles = [] {
    std::vector<Profile> all = profiles_for(runtime::gpus(), user_profiles());
    for (Profile& each : all) each.architecture = runtime::usable_architecture(each.architecture);
    return all;
  }();
  return profiles[device];
}

void log_plan(const Problem& problem, const Profile& profile, const Plan& plan) {
  if (environment::logs_plans()) log_once(problem, profile, plan);
}

int largest_cluster(const Config& example, int device, Stream stream) {
  const auto kernel = [&] {
    return EntryPoint{.function = example.family->entry_point(example), .threads = example.threads};
  };
  return runtime::largest_cluster(kernel, device, stream);
}

Plan select_cached(const Problem& problem, const Profile& profile, int max_cluster) {
  struct Entry {
    Problem problem;
    const Profile* profile = nullptr;
    int max_cluster = 0;
    Plan plan;
  };
  constexpr int index_bits = 8;
  thread_local std::array<std::array<Entry, 2>, 1 << index_bits> cache;
  auto& [newer, older] = cache[hash_of(problem) >> (64 - index_bits)];
  for (const Entry* entry : {&newer, &older}) {
    if (entry->profile == &profile && entry->max_cluster == max_cluster &&
        entry->problem == problem)
      return entry->plan;
  }
  older = std::exchange(
      newer, {problem, &profile, max_cluster, pinned_or_selected(problem, profile, max_cluster)});
  return newer.plan;
}

Target::Target(Device where, Stream on)
    : profile(where.kind == Device::Kind::host ? &cpu_profile() : &profile_of(where.index)),
      device(where.index),
      stream(on) {}

std::optional<int> Target::confines(const Config& config) const {
  const int cluster = cluster_of(config);
  if (cluster == 1 || device < 0) return {};
  const int limit = largest_cluster(config, device, stream);
  return cluster > limit ? std::optional(limit) : std::nullopt;
}

Prepared prepare(const Product& product, const Target& target, const Config* forced) {
  const Profile& profile = *target.profile;
  const auto plan_within = [&](int max_cluster) {
    return forced == nullptr ? select_cached(product.problem, profile, max_cluster)
                             : force(*forced, product.problem, profile, max_cluster);
  };
  // A part of the GPU keeps the whole one's plan if it can, and so gives the same bits.
  Plan plan = plan_within(any_cluster);
  const std::optional<int> limit = target.confines(*plan.config);
  if (limit) plan = plan_within(*limit);
  return {product, plan, target, limit.has_value()};
}

Prepared prepare(const Call& call) {
  validate_shapes(call);
  validate_memory(call);
  const Options& options = call.options;
  const Target target(locate(call, options.stream), options.stream);
  Prepared prepared = prepare(canonicalise(call), target, forced_by(options.kernel));
  log_plan(prepared.product.problem, *target.profile, prepared.plan);
  return prepared;
}

}  // namespace tilewright
