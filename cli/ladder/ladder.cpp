// tilewright ladder
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>

#include "api/internal.hpp"
#include "bench/cuda.hpp"
#include "bench/figures.hpp"
#include "bench/peer.hpp"
#include "bench/report_parts.hpp"
#include "bench/requirements.hpp"
#include "commands.hpp"
#include "ladder/climb.hpp"
#include "usage_error.hpp"

namespace tilewright::cli {
namespace {

Product product_for(const Arguments& arguments, Device device) {
  const std::string& name = arguments.overrides.dtype;
  const std::optional<DType> dtype = name.empty() ? f32 : dtype_spelt(name);
  if (!dtype || (*dtype != f32 && *dtype != f16)) {
    throw UsageError(fmt::format("the ladder has no type '{:.40}': use f32 or f16", name));
  }
  // A CPU would spend minutes on the reference of the usual size.
  const char* const usual = device == host ? "512x512x512" : "4096x4096x4096";
  return parse_shape(arguments.shapes.empty() ? usual : arguments.shapes.front(),
                     {.dtype = *dtype, .layout = "rr"});
}

Figure tflops(const Product& product, const Timing& timing) {
  return ratio(product.flops() / 1e6, timing.us);
}

Json json_of(const Report& report, const Product& product, const Climb& results) {
  Json rungs = Json::array();
  for (const RungResult& each : results.rungs) {
    rungs.push_back({{"label", each.label()},
                     {"rung", each.rung},
                     {"vectorised", each.is_vectorised},
                     {"idea", each.idea},
                     {"time_us", or_null(each.timing.us)},
                     {"tflops", or_null(tflops(product, each.timing))},
                     {"share_of_cublas", or_null(ratio(results.cublas.us, each.timing.us))},
                     {"error", text_or_null(each.timing.error)},
                     {"skipped", text_or_null(each.skipped)},
                     {"note", text_or_null(each.note)}});
  }
  Json cublas = timing_json(results.cublas);
  if (!cublas.is_null()) cublas["tflops"] = or_null(tflops(product, results.cublas));
  return {{"device", report.gpu ? report.gpu->name : "cpu"},
          {"cublas_version", or_null(report.cublas_version)},
          {"m", product.m},
          {"n", product.n},
          {"k", product.k},
          {"dtype", name_of(product.dtype)},
          {"results", rungs},
          {"cublas", cublas}};
}

void print_table(const Product& product, const Climb& results) {
  Table table({"rung", "idea", "result", ">us", ">TFLOP/s", ">of cuBLAS", "note"});
  const auto add = [&](const RungResult& each) {
    const char* const verdict = each.timing.error.empty() ? "right" : "FAILED";
    table.add({each.label(), each.idea, each.skipped.empty() ? verdict : each.skipped,
               fixed(each.timing.us, 1), rate(tflops(product, each.timing)),
               percent(ratio(results.cublas.us, each.timing.us)), each.note});
  };
  std::ranges::for_each(results.rungs, add);
  if (results.cublas.us) add({.rung = "cuBLAS", .idea = "", .timing = results.cublas});
  fmt::print("{}\n\n", product.label());
  table.print();
}

}  // namespace

int run_ladder(const Arguments& arguments) {
  Report report{.gpu = inspect::gpu_limits()};
  const Device device = report.gpu ? current_gpu() : host;
  const Product product = product_for(arguments, device);
  std::optional<Cublas> cublas;
  if (device == host) {
    fmt::print(stderr, "tilewright: no GPU was found; only the top rung runs, on the CPU\n");
  } else if (!arguments.check_only) {
    cublas = load_peer<Cublas>("cuBLAS", device);
  }
  if (cublas) report.cublas_version = cublas->version();
  require_runnable({product}, device);

  Allocator memory(device);
  const Climb results = climb(Operands(product, memory), cublas, arguments.check_only);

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
