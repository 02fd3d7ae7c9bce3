#include "tilewright/explain.hpp"

#include <array>
#include <charconv>
#include <optional>
#include <string>

#include "api/prepare.hpp"
#include "core/canonical.hpp"
#include "core/dtype.hpp"
#include "core/message.hpp"
#include "core/spelling.hpp"
#include "core/validate.hpp"
#include "gpu/device.hpp"

namespace tilewright {
namespace {

Candidate describe(const Plan& plan, const Problem& problem) {
  constexpr std::array bounds{"memory", "cache", "compute", "latency"};
  return {.kernel = plan.config->name(),
          .predicted_us = plan.estimate.us,
          .accumulate = problem.accumulate,
          .bound = bounds[static_cast<int>(plan.estimate.bound)],
          .workspace_bytes = plan.workspace_bytes};
}

Explanation describe(const Plan& chosen, const Problem& problem, const Profile& profile) {
  Explanation explanation{describe(chosen, problem), profile.name, {}};
  for (const Plan& plan : rank(problem, profile)) {
    explanation.candidates.push_back(describe(plan, problem));
  }
  return explanation;
}

/// The number in "cuda:1".
std::optional<int> gpu_numbered(std::string_view name) {
  constexpr std::string_view prefix = "cuda:";
  if (!name.starts_with(prefix)) return std::nullopt;
  int index = -1;
  const char* end = name.data() + name.size();
  const bool is_whole = std::from_chars(name.data() + prefix.size(), end, index).ptr == end;
  return is_whole && index >= 0 ? std::optional(index) : std::nullopt;
}

const Profile& profile_for(const Query& query) {
  const std::string name = lowercase(query.device);
  if (name.empty() || name == "cuda") {
    const std::optional<int> current = runtime::current_device();
    return current || name == "cuda" ? runtime::profile_of(current.value_or(0)) : cpu_profile();
  }
  const std::optional<int> index = gpu_numbered(name);
  return index ? runtime::profile_of(*index) : profile_named(name);
}

/// A view with no memory. Its null pointer counts as aligned.
Matrix dense_view(const Query& query, DType dtype, char order, std::int64_t rows,
                  std::int64_t cols) {
  std::int64_t elements = 0;
  // Validation refuses such sizes whatever the stride is.
  if (__builtin_mul_overflow(rows, cols, &elements)) elements = 0;
  return (order == 'r' ? row_major : col_major)(nullptr, dtype, rows, cols)
      .batched(query.batch, elements);
}

}  // namespace

Explanation explain(const Matrix& a, const Matrix& b, const Matrix& d, const Options& options) {
  const Prepared prepared = prepare({a, b, d, options});
  return describe(prepared.plan, prepared.product.problem, *prepared.profile);
}

Explanation explain(const Query& query) {
  const std::string_view layout = query.layout;
  if (layout.size() != 2 || layout.find_first_not_of("rc") != std::string_view::npos) {
    reject("unknown layout \"", layout, "\": use rc, rr, cc or cr");
  }
  const Options options{.hints = query.hints};
  const Call call(dense_view(query, query.dtype, layout[0], query.m, query.k),
                  dense_view(query, query.dtype, layout[1], query.k, query.n),
                  dense_view(query, default_output_of(query.dtype), 'r', query.m, query.n),
                  options);
  validate_shapes(call);
  const Problem problem = canonicalise(call).problem;
  const Profile& profile = profile_for(query);
  return describe(select(problem, profile), problem, profile);
}

}  // namespace tilewright
