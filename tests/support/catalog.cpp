#include "support/catalog.hpp"

#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace tilewright::test {

const std::vector<Kernel>& catalog() {
  static const std::vector<Kernel> kernels = inspect::kernels();
  return kernels;
}

std::vector<std::string> families() {
  std::set<std::string> names;
  for (const Kernel& kernel : catalog()) names.insert(kernel.family);
  return {names.begin(), names.end()};
}

std::vector<Kernel> runnable(std::string_view family) {
  std::vector<Kernel> kernels;
  for (const Kernel& kernel : catalog()) {
    if (kernel.family == family && inspect::registers(kernel.name)) kernels.push_back(kernel);
  }
  return kernels;
}

std::vector<Kernel> representatives(std::string_view family) {
  std::map<std::tuple<int, bool, bool>, std::vector<Kernel>> groups;
  for (const Kernel& kernel : runnable(family)) {
    groups[{kernel.tile_m, kernel.split > 1, kernel.needs_b_along_k}].push_back(kernel);
  }
  std::vector<Kernel> kernels;
  kernels.reserve(groups.size());
  for (const auto& [key, group] : groups) {
    // A different place in each group, so that widths and splits vary too.
    kernels.push_back(group[kernels.size() * 7 % group.size()]);
  }
  return kernels;
}

std::vector<Kernel> best_of_each_kind(const Explanation& explanation) {
  static const auto by_name = [] {
    std::map<std::string_view, const Kernel*> kernels;
    for (const Kernel& kernel : catalog()) kernels[kernel.name] = &kernel;
    return kernels;
  }();
  std::set<std::pair<std::string_view, bool>> seen;
  std::vector<Kernel> best;
  for (const Candidate& candidate : explanation.candidates) {
    const auto entry = by_name.find(candidate.kernel);
    if (entry == by_name.end()) continue;
    const Kernel& kernel = *entry->second;
    if (seen.emplace(kernel.family, kernel.split > 1).second) best.push_back(kernel);
  }
  return best;
}

}  // namespace tilewright::test
