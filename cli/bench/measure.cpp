#include "bench/measure.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "bench/cuda.hpp"
#include "bench/race.hpp"
#include "bench/tolerance.hpp"
#include "tilewright/tilewright.hpp"

namespace tilewright::cli {
namespace {

std::pair<Matrix, Matrix> inputs(const Operands& operands, int copy, Mode mode) {
  const Matrix a = operands.a(copy);
  const Matrix b = operands.b(copy);
  if (mode != Mode::chained) return {a, b};
  return a.rows > b.cols ? std::pair(a.constant(), b) : std::pair(a, b.constant());
}

Contender ours(const Operands& operands, Mode mode, const Options& options, std::string name) {
  return {.name = std::move(name),
          .call =
              [&operands, mode, options](int copy) {
                const auto [a, b] = inputs(operands, copy, mode);
                matmul(a, b, operands.d(), options);
              },
          .tolerance = tolerance_for(operands.product())};
}

Contender peer(const Operands& operands, std::string name, Call call) {
  return {std::move(name), std::move(call), peer_tolerance_for(operands.product())};
}

// If none of them works, the first, whose failure the real timing will report.
Contender best_of_cublaslt(const Operands& operands, Mode mode, const Cublas& cublas) {
  std::vector<Contender> field;
  for (Call& call : cublas.candidates(operands)) {
    field.push_back(peer(operands, "cuBLASLt", std::move(call)));
  }
  if (field.size() == 1) return field.front();
  const std::vector<Timing> timings = race(operands, field, mode, glance);
  const auto best = std::ranges::min_element(timings, {}, &Timing::rank);
  return field[static_cast<std::size_t>(best - timings.begin())];
}

}  // namespace

Result measure(const Operands& operands, Mode mode, const Arguments& arguments,
               const std::optional<Cublas>& peers, Progress& progress) {
  Options options{.hints = operands.product().hints,
                  .kernel = arguments.kernel,
                  .stream = operands.device() == host ? nullptr : stream(),
                  .scale_a = operands.scale_a(),
                  .scale_b = operands.scale_b()};
  const auto [a, b] = inputs(operands, 0, mode);
  Explanation plan = explain(a, b, operands.d(), options);
  if (!arguments.all) plan.candidates.clear();

  std::size_t scratch = workspace_bytes(a, b, operands.d(), options);
  for (const Candidate& each : plan.candidates) scratch = std::max(scratch, each.workspace_bytes);
  const Buffer workspace(operands.device(), scratch);
  workspace.fill_with_nan();
  options.workspace = workspace.span();

  std::vector<Contender> contenders{ours(operands, mode, options, plan.kernel)};
  if (peers) {
    contenders.push_back(peer(operands, "cuBLAS", peers->gemm(operands)));
    contenders.push_back(best_of_cublaslt(operands, mode, *peers));
  }
  std::vector<Timing> timings = race(operands, contenders, mode, thorough);
  timings.resize(3);
  const Candidate& chosen = plan;
  Result result{.product = operands.product(),
                .mode = mode,
                .ours = {chosen, timings[0]},
                .cublas = timings[1],
                .cublaslt = timings[2]};

  for (const Candidate& each : plan.candidates) {
    progress.show(": " + each.kernel);
    options.kernel = each.kernel;
    workspace.fill_with_nan();  // The last candidate's partial sums must not help this one.
    const Contender forced = ours(operands, mode, options, each.kernel);
    result.candidates.push_back({each, race(operands, {forced}, mode, sweep).front()});
  }
  return result;
}

}  // namespace tilewright::cli
