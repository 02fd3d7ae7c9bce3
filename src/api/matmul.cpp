#include "tilewright/matmul.hpp"

#include "api/internal.hpp"
#include "api/prepare.hpp"
#include "api/range.hpp"
#include "api/run.hpp"
#include "formats/quantized/sections.hpp"
#include "formats/sparse/stored.hpp"
#include "gemm/repack/run.hpp"
#include "select/repacking.hpp"
#include "select/sides.hpp"

namespace tilewright {
namespace {

/// Its sides are in the configuration's order.
void launch_oriented(const Config& config, const Product& product, LaunchContext context) {
  const Problem problem = repacked(config, product.problem);
  if (problem == product.problem) {
    config.family->launch(config, product, context);
    return;
  }
  const Repacking repacking(config, product.problem);
  const bool is_on_host = config.family->traits().max_architecture == 0;
  const Product readable{problem, repack::run(repacking, product, is_on_host, context)};
  context.workspace += repacking.bytes();
  config.family->launch(config, readable, context);
}

void run(const Prepared& prepared, const Options& options) {
  const Plan& plan = prepared.plan;
  if (prepared.product.problem.is_empty()) return;
  const LaunchScope scope(prepared.target, {plan.workspace_bytes, prepared.is_confined},
                          options.workspace, [&] { return plan.config->name(); });
  launch(*plan.config, prepared.product, scope.context());
}

void run(const char* name, const Call& call) {
  const Range range(name);
  run(prepare(call), call.options);
}

std::size_t run_unless_it_needs_workspace(const char* name, const Call& call) {
  const Prepared prepared = prepare(call);
  if (prepared.plan.workspace_bytes > 0) return prepared.plan.workspace_bytes;
  const Range range(name);
  run(prepared, call.options);
  return 0;
}

}  // namespace

void launch(const Config& config, const Product& product, const LaunchContext& context) {
  if (exchanges_sides(config, product.problem)) {
    launch_oriented(config, product.transposed(), context);
  } else {
    launch_oriented(config, product, context);
  }
}

void matmul(const Matrix& a, const Matrix& b, const Matrix& d, const Options& options) {
  run("matmul", {a, b, d, options});
}

void linear(const Matrix& x, const Matrix& weight, const Matrix& y, const Options& options) {
  run("linear", {x, weight.transposed(), y, options, {.a = "x", .b = "weight"}});
}

void linear(const Matrix& x, const sparse::Weight& weight, const Matrix& y,
            const Options& options) {
  run("sparse::linear", {x, sparse::packed_weight(weight), y, options});
}

void linear(const Matrix& x, const quantized::Weight& weight, const Matrix& y,
            const Options& options) {
  run("quantized::linear", {x, quantized::packed_weight(weight, x.dtype), y, options});
}

std::size_t attempt::matmul(const Matrix& a, const Matrix& b, const Matrix& d,
                            const Options& options) {
  return run_unless_it_needs_workspace("matmul", {a, b, d, options});
}

std::size_t attempt::linear(const Matrix& x, const Matrix& weight, const Matrix& y,
                            const Options& options) {
  return run_unless_it_needs_workspace(
      "linear", {x, weight.transposed(), y, options, {.a = "x", .b = "weight"}});
}

std::size_t attempt::linear(const Matrix& x, const sparse::Weight& weight, const Matrix& y,
                            const Options& options) {
  return run_unless_it_needs_workspace("sparse::linear",
                                       {x, sparse::packed_weight(weight), y, options});
}

std::size_t attempt::linear(const Matrix& x, const quantized::Weight& weight, const Matrix& y,
                            const Options& options) {
  return run_unless_it_needs_workspace("quantized::linear",
                                       {x, quantized::packed_weight(weight, x.dtype), y, options});
}

std::size_t workspace_bytes(const Matrix& x, const quantized::Weight& weight, const Matrix& y,
                            const Options& options) {
  return prepare({x, quantized::packed_weight(weight, x.dtype), y, options}).plan.workspace_bytes;
}

std::size_t workspace_bytes(const Matrix& x, const sparse::Weight& weight, const Matrix& y,
                            const Options& options) {
  return prepare({x, sparse::packed_weight(weight), y, options}).plan.workspace_bytes;
}

std::size_t workspace_bytes(const Matrix& a, const Matrix& b, const Matrix& d,
                            const Options& options) {
  return prepare({a, b, d, options}).plan.workspace_bytes;
}

}  // namespace tilewright
