#include "tilewright/explain.hpp"

#include <array>
#include <optional>

#include "api/prepare.hpp"
#include "core/canonical.hpp"
#include "core/dtype.hpp"
#include "core/message.hpp"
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

const Profile& profile_for(const Query& query) {
  if (!query.device.empty()) return profile_named(query.device);
  const std::optional<int> device = runtime::current_device();
  return device ? runtime::profile_of(*device) : cpu_profile();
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
