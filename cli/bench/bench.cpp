// tilewright bench
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <vector>

#include "bench/cuda.hpp"
#include "bench/interruption.hpp"
#include "bench/measure.hpp"
#include "bench/python.hpp"
#include "bench/report.hpp"
#include "bench/suites.hpp"
#include "commands.hpp"
#include "tilewright/error.hpp"
#include "usage_error.hpp"

namespace tilewright::cli {
namespace {

constexpr std::int64_t max_skinny_side = 64;

struct Job {
  Product product;
  std::vector<Mode> modes;
};

Mode parse_mode(const std::string& name) {
  for (const ModeInfo& each : all_modes) {
    if (each.name == name) return each.mode;
  }
  throw UsageError(fmt::format("unknown mode '{}': use chained, apart or plain", name));
}

Job with_usual_modes(const Product& product) {
  if (std::min(product.m, product.n) > max_skinny_side) return {product, {Mode::plain}};
  return {product, {Mode::chained, Mode::apart}};
}

std::vector<Job> jobs_for(const Arguments& arguments, const Suite& suite) {
  const Product defaults = overridden({}, arguments.overrides);
  std::vector<Job> jobs;
  jobs.reserve(arguments.shapes.size());
  for (const std::string& shape : arguments.shapes) {
    jobs.push_back(with_usual_modes(parse_shape(shape, defaults)));
  }
  if (!arguments.shape_file.empty()) {
    for (const Product& product : read_shape_file(arguments.shape_file, defaults)) {
      jobs.push_back(with_usual_modes(product));
    }
  }
  for (const Product& product : suite.products) {
    jobs.push_back({overridden(product, arguments.overrides), suite.modes});
  }
  if (!arguments.mode.empty()) {
    for (Job& job : jobs) job.modes = {parse_mode(arguments.mode)};
  }
  return jobs;
}

Suite suite_for(const Arguments& arguments) {
  if (!arguments.suite.empty()) return find_suite(arguments.suite);
  return arguments.shapes.empty() && arguments.shape_file.empty() ? find_suite("headline")
                                                                  : Suite{};
}

[[noreturn]] void run_in_python(const Suite& suite, const Arguments& arguments) {
  if (arguments.given > (arguments.json ? 2U : 1U)) {
    throw UsageError(
        fmt::format("the {} suite takes no shapes, and no flag but --json", suite.name));
  }
  exec_python_module(suite.python_module, arguments.json);
}

// A product that the library refuses must not end a long run half-way.
void require_support(const std::vector<Job>& jobs) {
  for (const Job& job : jobs) {
    try {
      std::ignore = explain(job.product.query());
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::invalid_argument) throw;
      throw UsageError(fmt::format("{}: {}", job.product.label(), error.what()));
    }
  }
}

void require_memory(const std::vector<Job>& jobs, Device device) {
  const auto available = static_cast<double>(free_memory(device));
  for (const Job& job : jobs) {
    const double needed = Operands::bytes_needed(job.product, device);
    if (needed <= available) continue;
    throw UsageError(fmt::format(
        "{} needs {:.1f} GB of {} memory with its reference, but {:.1f} GB are free",
        job.product.label(), needed / 1e9, device == host ? "host" : "GPU", available / 1e9));
  }
}

// A peer that is missing or broken costs a comparison, not the run.
std::optional<Cublas> load_peers(Device device) {
  std::string reason = Cublas::library_file() + " was not found";
  try {
    if (auto cublas = Cublas::load(device)) return cublas;
  } catch (const std::runtime_error& error) {
    reason = error.what();
  }
  fmt::print(stderr, "tilewright: timing without peers: {}\n", reason);
  return std::nullopt;
}

Device current_gpu() {
  int index = 0;
  check(cudaGetDevice(&index));
  return gpu(index);
}

}  // namespace

int run_bench(const Arguments& arguments) {
  const Suite suite = suite_for(arguments);
  if (!suite.python_module.empty()) run_in_python(suite, arguments);
  std::vector<Job> jobs = jobs_for(arguments, suite);

  Report report{.gpu = inspect::gpu_limits(), .suite = std::string(suite.name)};
  const Device device = report.gpu ? current_gpu() : host;
  std::optional<Cublas> peers;
  if (device == host) {
    fmt::print(stderr, "tilewright: no GPU was found; running the CPU back end\n");
    for (Job& job : jobs) job.modes = {Mode::plain};  // The others are ways to launch kernels.
  } else if (!arguments.no_peers) {
    peers = load_peers(device);
  }
  if (peers) report.cublas_version = peers->version();
  require_memory(jobs, device);
  require_support(jobs);

  const Interruption interruption;
  Progress progress(jobs.size());
  const auto print = [&] {
    progress.clear();
    if (!report.results.empty()) print_report(report, arguments.json);
  };
  try {
    for (const Job& job : jobs) {
      if (Interruption::is_requested()) throw std::runtime_error("interrupted");
      progress.start(job.product.label());
      const Operands operands(job.product, device);
      for (const Mode mode : job.modes) {
        report.results.push_back(measure(operands, mode, arguments, peers, progress));
      }
    }
  } catch (...) {
    print();  // Keep what a long run has measured.
    throw;
  }
  report.complete = true;
  print();
  return std::ranges::all_of(report.results, &Result::right) ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace tilewright::cli
