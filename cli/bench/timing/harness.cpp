#include "bench/timing/harness.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "api/internal.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

class Graph {
 public:
  /// Captures `call(0)` to `call(period - 1)`, so many times.
  Graph(const Call& call, int period, int rotations = 1) : calls_(period * rotations) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal));
    try {
      for (int i = 0; i < calls_; ++i) call(i % period);
    } catch (...) {
      // Leave the stream fit for the next benchmark.
      if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(stream(), &graph));
    const Owned<cudaGraph_t> owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0));
    executable_.reset(executable);
  }

  void replay() const { check(cudaGraphLaunch(executable_.get(), stream())); }
  [[nodiscard]] int calls() const { return calls_; }

 private:
  Owned<cudaGraphExec_t> executable_{nullptr, cudaGraphExecDestroy};
  int calls_;
};

Owned<cudaEvent_t> new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

// Replays the graphs in turn, `rounds` times. Gives each one's median microseconds a call.
std::vector<double> time_replays(std::span<const Graph> graphs, int rounds, bool warms_up = true) {
  const std::size_t replays = graphs.size() * static_cast<std::size_t>(rounds);
  std::vector<Owned<cudaEvent_t>> events;
  while (events.size() <= replays) events.push_back(new_event());

  // An untimed round also lets the host run ahead, so that the GPU never waits for a launch.
  for (const Graph& graph : warms_up ? graphs : graphs.last(1)) graph.replay();
  check(cudaEventRecord(events.front().get(), stream()));
  for (std::size_t i = 0; i < replays; ++i) {
    graphs[i % graphs.size()].replay();
    check(cudaEventRecord(events[i + 1].get(), stream()));
  }
  check(cudaStreamSynchronize(stream()));

  std::vector<double> medians;
  for (std::size_t which = 0; which < graphs.size(); ++which) {
    std::vector<double> samples;
    for (std::size_t i = which; i < replays; i += graphs.size()) {
      float ms = 0;
      check(cudaEventElapsedTime(&ms, events[i].get(), events[i + 1].get()));
      samples.push_back(1e3 * ms / graphs[which].calls());
    }
    medians.push_back(median(samples));
  }
  return medians;
}

// Of whole rotations, enough for a replay to last `min_us`.
Graph graph_lasting(double min_us, const Call& call, int period) {
  Graph graph(call, period);
  if (min_us <= 0) return graph;
  const double rotation_us = time_replays({&graph, 1}, 1).front() * period;
  if (rotation_us >= min_us) return graph;
  return {call, period, static_cast<int>(std::ceil(min_us / std::max(rotation_us, 1.0)))};
}

double time_on_host(const Benchmark& benchmark, Effort effort) {
  using std::chrono::steady_clock;
  std::vector<double> samples;
  const auto timed_call = [&] {
    samples.push_back(wall_us([&] { benchmark.call(benchmark.copies - 1); }));
  };
  const auto deadline = steady_clock::now() + std::chrono::milliseconds(300);
  benchmark.check(timed_call);
  while (std::cmp_less(samples.size(), effort.replays) && steady_clock::now() < deadline)
    timed_call();
  return median(samples);
}

// What the spacer takes when it follows itself.
double spacer_us() {
  static const double us = [] {
    launch_spacer();
    const Graph graph = graph_lasting(thorough.graph_us, [](int) { launch_spacer(); }, 64);
    return time_replays({&graph, 1}, thorough.replays).front();
  }();
  return us;
}

Call call_in(Mode mode, const Benchmark& benchmark) {
  return [mode, &benchmark](int copy) {
    benchmark.call(copy);
    if (mode == Mode::apart) launch_spacer();
  };
}

void check_lone_call(const Benchmark& benchmark, Mode mode) {
  benchmark.workspace.fill_with_nan();
  benchmark.check([&] { call_in(mode, benchmark)(benchmark.copies - 1); });
}

// Checks the very graph that will be timed too: calls under PDL have faults of their own.
Graph checked_graph(const Benchmark& benchmark, Mode mode, Effort effort) {
  check_lone_call(benchmark, mode);
  Graph graph = graph_lasting(effort.graph_us, call_in(mode, benchmark), benchmark.copies);
  if (effort.checks_graph && !benchmark.is_in_place) benchmark.check([&] { graph.replay(); });
  return graph;
}

// A timing for each benchmark, with what `step` threw, if anything.
std::vector<Timing> try_each(const Harness& harness, const Harness::Benchmarks& benchmarks,
                             const std::function<void(const Benchmark&, Timing&)>& step) {
  std::vector<Timing> timings;
  for (const Benchmark& benchmark : benchmarks) {
    Timing& timing = timings.emplace_back(Timing{static_cast<const Implementation&>(benchmark)});
    try {
      step(benchmark, timing);
    } catch (const std::runtime_error& error) {
      const bool is_usable =
          harness.device == host || cudaStreamSynchronize(stream()) == cudaSuccess;
      if (!is_usable) fail("{} on {}: {}", benchmark.name, harness.label, error.what());
      timing.error = error.what();
    }
  }
  return timings;
}

// Gives the times, in order, to those that have not failed.
void hand_out(const std::vector<double>& times, Mode mode, std::vector<Timing>& timings) {
  const double between_us = mode == Mode::apart ? spacer_us() : 0;
  auto time = times.begin();
  for (Timing& timing : timings) {
    if (!timing.failed()) timing.us = *time++ - between_us;
  }
}

std::string position(const Matrix& output, std::int64_t index) {
  const std::int64_t row = index / output.cols;
  const std::string batch = output.batch == 1 ? "" : fmt::format("{},", row / output.rows);
  return fmt::format("[{}{},{}]", batch, row % output.rows, index % output.cols);
}

}  // namespace

std::vector<Timing> fastest_first(std::vector<Timing> timings) {
  std::ranges::stable_sort(timings, {}, &Timing::rank);
  return timings;
}

Check output_check(std::string_view name, const Matrix& output, const Buffer& memory,
                   const Buffer& expected, const Tolerance& tolerance, const Buffer& initial) {
  return [=](const std::function<void()>& work) {
    if (initial.span().empty()) {
      memory.fill_with_nan();
    } else {
      memory.copy_from(initial);
    }
    work();
    const Mismatches wrong = compare(output, expected.as<Expected>(), tolerance);
    if (wrong.count == 0) return;

    const std::size_t bytes = size_of(output.dtype);
    const auto found = memory.part(wrong.first * bytes, bytes).read_all<std::byte>();
    Expected right;
    expected.read(wrong.first * sizeof right, &right, sizeof right);
    fail("wrong result in {} of {} elements; {}{} is {:g}, not {:g}", wrong.count,
         output.batch * output.rows * output.cols, name,
         position(output, static_cast<std::int64_t>(wrong.first)),
         element_at(found.data(), output.dtype, 0), right.value);
  };
}

std::vector<Timing> Harness::check_only(const Benchmarks& benchmarks) const {
  return try_each(*this, benchmarks,
                  [&](const Benchmark& each, Timing&) { check_lone_call(each, mode); });
}

std::vector<Timing> Harness::time_in_turn(const Benchmarks& benchmarks, Effort effort) const {
  std::vector<Graph> graphs;
  std::vector<Timing> timings =
      try_each(*this, benchmarks, [&](const Benchmark& each, Timing& timing) {
        if (device == host) {
          timing.us = time_on_host(each, effort);
        } else {
          graphs.push_back(checked_graph(each, mode, effort));
        }
      });
  if (!graphs.empty()) hand_out(time_replays(graphs, effort.replays), mode, timings);
  return timings;
}

std::vector<Timing> Harness::time_separately(const Benchmarks& benchmarks,
                                             Progress& progress) const {
  std::vector<Timing> timings;
  for (const Benchmark& each : benchmarks) {
    progress.show(": " + each.name);
    timings.push_back(time_in_turn({each}, {.graph_us = 300, .replays = 7}).front());
  }
  return timings;
}

std::vector<Timing> Harness::time_quickly(const Benchmarks& benchmarks, double overhead_us) const {
  constexpr double graph_us = 200;
  constexpr double max_calls = 40;  // More take longer to capture than to time.
  if (device == host) return time_in_turn(benchmarks, rough);
  std::vector<Timing> timings = check_only(benchmarks);
  std::vector<const Benchmark*> right;
  for (std::size_t i = 0; i < timings.size(); ++i) {
    if (!timings[i].failed()) right.push_back(&benchmarks[i]);
  }
  if (right.empty()) return timings;

  const int copies = right.front()->copies;
  int next_copy = 0;
  std::vector<Graph> graphs;
  const auto add_graph = [&](const Benchmark& benchmark, int calls) {
    const Call call = call_in(mode, benchmark);
    const Call next_call = [&](int) { call(std::exchange(next_copy, (next_copy + 1) % copies)); };
    graphs.emplace_back(next_call, calls).replay();  // It warms up while the next is captured.
  };
  for (const Benchmark* each : right) {
    const double calls = std::round(graph_us / each->predicted_us);
    add_graph(*each, static_cast<int>(std::clamp(calls, 1.0, max_calls)));
  }
  // Unless a round ends its rotation, the next one finds its first inputs in the L2.
  add_graph(*right.front(), copies - next_copy);

  std::vector<double> times = time_replays(graphs, rough.replays, /*warms_up=*/false);
  for (std::size_t i = 0; i < times.size(); ++i) {
    times[i] -= std::min(overhead_us / graphs[i].calls(), times[i] / 2);
  }
  hand_out(times, mode, timings);
  return timings;
}

// Where the line through a short and a long graph meets no calls.
double replay_overhead_us(const Call& short_call) {
  constexpr int few = 20;
  constexpr int many = 80;
  short_call(0);
  const std::array graphs{Graph(short_call, few), Graph(short_call, many)};
  const std::vector<double> us = time_replays(graphs, 51);
  return std::clamp((us[0] - us[1]) * few * many / (many - few), 0.0, 10.0);
}

double wall_us(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace tilewright::cli
