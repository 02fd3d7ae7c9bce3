// tilewright ladder: the rungs of examples/ladder, and the library on top of them, beside cuBLAS.
#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "api/internal.hpp"
#include "bench/report/report.hpp"
#include "common/commands.hpp"
#include "common/text.hpp"
#include "ladder/ladder.hpp"  // Of examples/.

namespace tilewright::cli {
namespace {

struct RungResult {
  std::string rung;
  bool is_vectorised = false;
  std::string idea;
  std::string skipped{};  ///< Why it was not run, if it was not.
  std::string note{};     ///< What ran, if its name does not say.
  Timing timing{};

  [[nodiscard]] std::string label() const { return rung + (is_vectorised ? " vectorised" : ""); }
};

struct LadderResults {
  std::vector<RungResult> rungs;  ///< Those that have the product's type, from the bottom.
  Timing cublas;
};

template <class T>
ladder::Gemm<T> gemm_of(const Operands& operands, int copy) {
  const Product& p = operands.product();
  return {.a = {static_cast<const T*>(operands.a(copy).data), p.m, p.k, p.k},
          .b = {static_cast<const T*>(operands.b(copy).data), p.k, p.n, p.n},
          .c = {static_cast<T*>(operands.output()), p.m, p.n, p.n}};
}

Call call_of(const ladder::Rung& rung, const Operands& operands) {
  return [&rung, &operands](int copy) {
    check(operands.product().dtype == f32 ? rung.f32(gemm_of<float>(operands, copy), stream())
                                          : rung.f16(gemm_of<__half>(operands, copy), stream()));
  };
}

int compute_capability(Device device) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device.index));
  return (10 * major) + minor;
}

RungResult result_for(const ladder::Rung& rung, const Operands& operands) {
  RungResult result{.rung = rung.name, .is_vectorised = rung.is_vectorised, .idea = rung.idea};
  if (operands.device() == host) {
    result.skipped = "needs a GPU";
  } else if (!rung.runs_on(compute_capability(operands.device()))) {
    result.skipped = fmt::format("needs sm_{}{}", rung.oldest_gpu,
                                 rung.oldest_gpu == rung.newest_gpu ? "" : " or later");
  } else if (rung.steps_down != nullptr && rung.steps_down(gemm_of<__half>(operands, 0))) {
    result.note = "ran the rung below: TMA needs N and K in multiples of 8, and sizes under 2^31";
  }
  return result;
}

LadderResults time_rungs(const Operands& operands, const Baseline* cublas, bool check_only) {
  const Product& product = operands.product();
  LadderResults results;
  std::vector<Benchmark> benchmarks;
  for (const ladder::Rung& rung : ladder::rungs()) {
    if (product.dtype == f32 && rung.f32 == nullptr) continue;
    const RungResult& result = results.rungs.emplace_back(result_for(rung, operands));
    if (!result.skipped.empty()) continue;
    benchmarks.push_back(
        {{result.label()}, call_of(rung, operands), operands.dense_copies(), operands.check()});
  }
  const OurCall library{operands, Mode::plain};
  const Explanation choice = library.plan();
  results.rungs.push_back(
      {.rung = "Tilewright", .idea = "the library's own choice", .note = choice.kernel});
  benchmarks.push_back(library.benchmark(choice));
  if (cublas != nullptr) {
    benchmarks.push_back(operands.baseline("cuBLAS", cublas->usual_call(operands.arguments()),
                                           operands.dense_copies()));
  }

  // The bottom rung is a thousand times slower than the top, so each replay counts.
  constexpr Effort effort{.graph_us = thorough.graph_us, .replays = 7, .checks_graph = false};
  const Harness harness = operands.harness(Mode::plain);
  const std::vector<Timing> timings =
      check_only ? harness.check_only(benchmarks) : harness.time_in_turn(benchmarks, effort);
  auto timing = timings.begin();
  for (RungResult& result : results.rungs) {
    if (result.skipped.empty()) result.timing = *timing++;
  }
  if (cublas != nullptr) results.cublas = *timing;
  return results;
}

Product product_for(const Arguments& arguments, Device device) {
  const std::string& name = arguments.overrides.dtype;
  const std::optional<DType> dtype = name.empty() ? f32 : dtype_spelt(name);
  if (!dtype || (*dtype != f32 && *dtype != f16)) {
    refuse("the ladder has no type '{:.40}': use f32 or f16", name);
  }
  // A CPU would spend minutes on the reference of the usual size.
  const char* const usual = device == host ? "512x512x512" : "4096x4096x4096";
  return parse_shape(arguments.shapes.empty() ? usual : arguments.shapes.front(),
                     {.dtype = *dtype, .layout = "rr"});
}

Figure tflops_of(const Product& product, const Timing& timing) {
  return ratio(product.flops() / 1e6, timing.us);
}

Json json_of(const Report& report, const Product& product, const LadderResults& results) {
  Json rungs = Json::array();
  for (const RungResult& each : results.rungs) {
    rungs.push_back({{"label", each.label()},
                     {"rung", each.rung},
                     {"vectorised", each.is_vectorised},
                     {"idea", each.idea},
                     {"time_us", or_null(each.timing.us)},
                     {"tflops", or_null(tflops_of(product, each.timing))},
                     {"share_of_cublas", or_null(ratio(results.cublas.us, each.timing.us))},
                     {"error", text_or_null(each.timing.error)},
                     {"skipped", text_or_null(each.skipped)},
                     {"note", text_or_null(each.note)}});
  }
  Json cublas = timing_json(results.cublas);
  if (!cublas.is_null()) cublas["tflops"] = or_null(tflops_of(product, results.cublas));
  return {{"device", report.gpu ? report.gpu->name : "cpu"},
          {"cublas_version", or_null(report.cublas_version)},
          {"m", product.m},
          {"n", product.n},
          {"k", product.k},
          {"dtype", name_of(product.dtype)},
          {"results", rungs},
          {"cublas", cublas}};
}

void print_table(const Product& product, const LadderResults& results) {
  Table table({"rung", "idea", "result", ">us", ">TFLOP/s", ">of cuBLAS", "note"});
  const auto add = [&](const RungResult& each) {
    const char* const verdict = each.timing.error.empty() ? "right" : "FAILED";
    table.add({each.label(), each.idea, each.skipped.empty() ? verdict : each.skipped,
               fixed(each.timing.us, 1), rate(tflops_of(product, each.timing)),
               percent(ratio(results.cublas.us, each.timing.us)), each.note});
  };
  std::ranges::for_each(results.rungs, add);
  if (results.cublas.us) add({.rung = "cuBLAS", .idea = "", .timing = results.cublas});
  fmt::print("{}\n\n", product.label());
  table.print();
}

}  // namespace

int run_ladder(const Arguments& arguments) {
  Report report;
  const Device device = report.device();
  const Product product = product_for(arguments, device);
  std::unique_ptr<Baseline> cublas;
  if (device == host) {
    note("no GPU was found; only the top rung runs, on the CPU");
  } else if (!arguments.check_only) {
    cublas = load_cublas(device);
  }
  if (cublas) report.cublas_version = cublas->version();
  require_runnable({product}, device);

  Allocator memory(device);
  const LadderResults results =
      time_rungs(Operands(product, memory), cublas.get(), arguments.check_only);

  for (const RungResult& each : results.rungs) {
    print_failure(each.label(), product.label(), each.timing);
  }
  print_failure("cuBLAS", product.label(), results.cublas);
  if (arguments.json) {
    print_json(json_of(report, product, results));
  } else {
    print_heading(report);
    print_table(product, results);
  }
  const auto is_right = [](const RungResult& each) { return each.timing.error.empty(); };
  return std::ranges::all_of(results.rungs, is_right) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace tilewright::cli
