#include "support/catalog.hpp"

#include <algorithm>
#include <map>
#include <stdexcept>
#include <tuple>

namespace tilewright::test {
namespace {

const Kernel* find_kernel(std::string_view name) {
  static const auto by_name = [] {
    std::map<std::string_view, const Kernel*> kernels;
    for (const Kernel& kernel : catalog()) kernels[kernel.name] = &kernel;
    return kernels;
  }();
  const auto entry = by_name.find(name);
  return entry == by_name.end() ? nullptr : entry->second;
}

}  // namespace

Kind::Kind(const Kernel& kernel)
    : family(kernel.family),
      schedule(kernel.stream_k            ? Schedule::stream_k
               : kernel.split == 1        ? Schedule::whole
               : kernel.splits_in_cluster ? Schedule::split_in_cluster
                                          : Schedule::split),
      shares_loads(kernel.cluster_m * kernel.cluster_n > 1),
      pingpong(kernel.pingpong) {}

const std::vector<Kernel>& catalog() {
  static const std::vector<Kernel> kernels = inspect::kernels();
  return kernels;
}

const Kernel& kernel_named(std::string_view name) {
  const Kernel* found = find_kernel(name);
  if (found == nullptr) throw std::out_of_range("the catalog lacks " + std::string(name));
  return *found;
}

std::string family_of(std::string_view kernel) {
  const Kernel* found = find_kernel(kernel);
  return found == nullptr ? std::string(kernel) : found->family;
}

std::vector<std::string> families(std::optional<DType> dtype) {
  std::set<std::string> names;
  for (const Kernel& kernel : catalog()) {
    if (!dtype || std::ranges::count(kernel.dtypes, *dtype) > 0) names.insert(kernel.family);
  }
  return {names.begin(), names.end()};
}

std::set<Kind> kinds() {
  std::set<Kind> all;
  for (const Kernel& kernel : catalog()) all.emplace(kernel);
  return all;
}

std::vector<Kernel> runnable(std::string_view family) {
  std::vector<Kernel> kernels;
  for (const Kernel& kernel : catalog()) {
    if (kernel.family == family && inspect::registers(kernel.name)) kernels.push_back(kernel);
  }
  return kernels;
}

std::vector<Kernel> representatives(std::string_view family) {
  std::map<std::tuple<Kind, int, int>, std::vector<Kernel>> groups;
  for (const Kernel& kernel : runnable(family)) {
    const Kind kind(kernel);
    if (kernel.max_m) {
      // Only some widths fill their warpgroups, and read a dense weight across K as it lies.
      groups[{kind, kernel.tile_m, kernel.tile_n % 64 == 0 ? 1 : 0}].push_back(kernel);
    } else if (kind.schedule == Kind::Schedule::whole) {
      groups[{kind, -kernel.tile_m, kernel.cluster_m}].push_back(kernel);
    } else {
      groups[{kind, 0, 0}].push_back(kernel);
    }
  }
  std::vector<Kernel> kernels;
  kernels.reserve(groups.size());
  for (const auto& [key, group] : groups) {
    // The widest large tile does most of the world's work. For the rest, a different place in each
    // group lets widths and splits vary too.
    const bool takes_widest = std::get<1>(key) < 0;
    kernels.push_back(takes_widest ? std::ranges::max(group, {}, &Kernel::tile_n)
                                   : group[kernels.size() * 7 % group.size()]);
  }
  return kernels;
}

std::vector<Kernel> best_of_each_kind(const Explanation& explanation) {
  std::set<Kind> seen;
  std::vector<Kernel> best;
  for (const Candidate& candidate : explanation.candidates) {
    const Kernel* kernel = find_kernel(candidate.kernel);
    if (kernel != nullptr && seen.emplace(*kernel).second) best.push_back(*kernel);
  }
  return best;
}

}  // namespace tilewright::test
