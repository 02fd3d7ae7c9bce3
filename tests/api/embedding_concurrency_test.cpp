// Embeddings in graphs, on many streams and threads, and behind a kernel that has not yet ended.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/embedding_trial.hpp"
#include "support/finish.hpp"
#include "support/fixtures.hpp"
#include "support/interference.hpp"
#include "support/streams.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

/// It has runs of hits both short and long, so an update launches every kernel that it has.
Workload typical(Pooling pooling, int seed = 0, bool own_workspace = true) {
  return {.tables = {{Format::f32, 40, 3}, {Format::f16, 40, 200}},
          .pooling = pooling,
          .batch = 50,
          .weights = contiguous,
          .seed = static_cast<std::uint64_t>(seed),
          .own_workspace = own_workspace};
}

/// One of the library's calls, in its two halves.
struct Step {
  std::function<void(EmbeddingTrial&)> launch;
  testing::AssertionResult (EmbeddingTrial::*check)();
};

const Step lookup{[](EmbeddingTrial& trial) { trial.launch_lookup(); },
                  &EmbeddingTrial::check_lookup};
const Step weights_gradient{&EmbeddingTrial::launch_weights_gradient,
                            &EmbeddingTrial::check_weights_gradient};
const Step update{[](EmbeddingTrial& trial) { trial.launch_update(adagrad); },
                  &EmbeddingTrial::check_update};

/// The three above, and a lookup on each of the other kernels.
std::vector<Step> all_steps(const EmbeddingTrial& trial) {
  std::vector<Step> steps{lookup, weights_gradient, update};
  const std::vector<std::string> kernels = trial.library().explain(trial.bags()).candidates;
  for (std::size_t i = 1; i < kernels.size(); ++i) {
    steps.push_back({[kernel = kernels[i]](EmbeddingTrial& each) { each.launch_lookup(kernel); },
                     lookup.check});
  }
  return steps;
}

BACK_END_SUITE(EmbeddingThreads);

TEST_P(EmbeddingThreads, FourAtOnceDoNotShareScratch) {
  const auto work = [where = device()](int seed) {
    for (const Pooling pooling : all_poolings) {
      EXPECT_TRUE(EmbeddingTrial(typical(pooling, seed, false), where).run_everything());
    }
  };
  std::vector<std::future<void>> threads;
  for (const int seed : {1, 2, 3, 4}) threads.push_back(std::async(std::launch::async, work, seed));
  for (auto& thread : threads) thread.get();
}

TEST_P(EmbeddingThreads, OneSetOfTablesDoesNotMixTheBagsOfFourAtOnce) {
  const EmbeddingTrial owner(typical(Pooling::sum), device());
  const auto work = [&, where = device()](int batch) {
    Workload workload = typical(Pooling::sum);  // The same seed gives the same tables.
    workload.batch = batch;
    EmbeddingTrial trial(workload, where);
    for (int round = 0; round < 10; ++round) {
      owner.library().lookup(trial.bags(), trial.output().view(), {.stream = trial.stream});
      ASSERT_TRUE(trial.check_lookup());
    }
  };
  std::vector<std::future<void>> threads;
  for (const int batch : {1, 20, 33, 70})
    threads.push_back(std::async(std::launch::async, work, batch));
  for (auto& thread : threads) thread.get();
  EXPECT_EQ(owner.report(), "");
}

using EmbeddingStreams = OnGpu;

// Such a thread has no CUDA context yet, and with an index in the views nothing asks for one.
TEST_F(EmbeddingStreams, ANewThreadsFirstCallDoesNotLackAContext) {
  const OwnStream stream;
  for (const Device device : {any_gpu, gpu(0)}) {
    EmbeddingTrial trial(typical(Pooling::mean, 0, false), device);
    trial.stream = device == any_gpu ? stream.get() : nullptr;
    for (const Step& step : {lookup, weights_gradient, update}) {
      on_new_thread([&] { step.launch(trial); });
      EXPECT_TRUE((trial.*step.check)());
    }
  }
}

TEST_F(EmbeddingStreams, TablesAreReadyForAnyStreamOnceConstructed) {
  const OwnStream stream;
  EmbeddingTrial trial(typical(Pooling::sum), any_gpu);
  ASSERT_TRUE(trial.run_lookups());
  for (cudaStream_t busy : {cudaStreamLegacy, thread_stream()}) hold_stream(busy);
  const EmbeddingTables fresh(trial.tables());
  trial.stream = stream.get();
  fresh.lookup(trial.bags(), trial.output().view(), {.stream = trial.stream});
  EXPECT_TRUE(trial.check_lookup());
  EXPECT_NO_THROW(fresh.check(trial.stream));
}

TEST_F(EmbeddingStreams, CheckDoesNotOutrunTheCallThatMeetsABadIndex) {
  const OwnStream stream;
  EmbeddingTrial trial({.offsets = {0, 1, 2}, .indices = {0, 99}}, any_gpu);
  trial.stream = stream.get();
  ASSERT_TRUE(trial.run_lookups());
  hold_stream(trial.stream);
  trial.launch_lookup();
  EXPECT_NE(trial.report(), "");
}

TEST_F(EmbeddingStreams, UpdatesOnTwoStreamsDoNotShareScratch) {
  const std::array<OwnStream, 2> streams;
  std::deque<EmbeddingTrial> trials;
  for (const OwnStream& stream : streams) {
    trials.emplace_back(typical(Pooling::sum, static_cast<int>(trials.size()), false), any_gpu)
        .stream = stream.get();
  }
  for (int round = 0; round < 4; ++round) {
    for (const EmbeddingTrial& trial : trials) hold_stream(trial.stream);
    for (EmbeddingTrial& trial : trials) trial.launch_update(sgd);
    for (EmbeddingTrial& trial : trials) ASSERT_TRUE(trial.check_update());
  }
}

TEST_F(EmbeddingStreams, TablesOnAnotherGpuNeitherFailNorChangeTheCurrentOne) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  on_new_thread([] {
    require(cudaSetDevice(1));
    const OwnStream stream;
    EmbeddingTrial trial(typical(Pooling::sum, 0, false), any_gpu);
    trial.stream = stream.get();
    for (const Step& step : {lookup, weights_gradient, update}) {
      require(cudaSetDevice(0));
      step.launch(trial);
      EXPECT_EQ(current_gpu(), 0);
      require(cudaSetDevice(1));
      EXPECT_TRUE((trial.*step.check)());
    }
  });
}

using EmbeddingGraphs = OnGpu;

TEST_F(EmbeddingGraphs, TheFirstCallDoesNotBreakACapture) {
  in_child_process([] {
    for (const Pooling pooling : {Pooling::sum, Pooling::none}) {
      EmbeddingTrial trial(typical(pooling, 0, pooling == Pooling::none), any_gpu);
      for (const Step& step : all_steps(trial)) {
        const Graph graph([&] { step.launch(trial); });
        EXPECT_EQ(trial.changes(), "") << trial.describe();
        // Each replay meets new values, so a result left over from the last one is wrong.
        for (int seed = 100; seed < 102; ++seed) {
          fill(trial.weights().shadow(), small_integers, seed);
          fill(trial.gradient().shadow(), small_integers, seed + 100);
          trial.weights().upload();
          trial.gradient().upload();
          graph.replay();
          EXPECT_TRUE((trial.*step.check)());
        }
      }
    }
  });
}

TEST_F(EmbeddingGraphs, AReplayDoesNotKeepTheBagsOrTheReportOfTheLast) {
  const Workload good{.offsets = {0, 1, 2, 4, 6}, .indices = {0, 1, 2, 3, 4, 5}};
  const Workload bad{.offsets = {0, 3, 3, 4, 5}, .indices = {7, 7, 7, 23, 9, 0}};
  EmbeddingTrial trial(good, any_gpu);
  for (const Step& step : {lookup, weights_gradient, update}) {
    const Graph graph([&] { step.launch(trial); });
    for (const Workload& workload : {bad, good}) {
      const EmbeddingTrial source(workload, host);
      for (const auto part : {&EmbeddingTrial::indices, &EmbeddingTrial::offsets}) {
        std::ranges::copy(bytes_of((source.*part)().view()),
                          bytes_of((trial.*part)().shadow()).begin());
        (trial.*part)().upload();
      }
      graph.replay();
      EXPECT_TRUE((trial.*step.check)());
    }
  }
}

// Other sets come and go, and would take the memory that described this one.
TEST_F(EmbeddingGraphs, AGraphThatOutlivesItsSetDoesNotReadAnothers) {
  EmbeddingTrial trial(typical(Pooling::sum), any_gpu);
  const EmbeddingTrial other(typical(Pooling::sum, 1), any_gpu);
  std::optional<EmbeddingTables> set(std::in_place, trial.tables());
  const Graph graph(
      [&] { set->lookup(trial.bags(), trial.output().view(), {.stream = trial.stream}); });
  for (int round = 0; round < 3; ++round) {
    set.emplace(other.tables());
    graph.replay();
    EXPECT_TRUE(trial.check_lookup());
  }
}

TEST_F(EmbeddingGraphs, StrictModeRefusesACaptureAndDoesNotBreakIt) {
  EmbeddingTrial trial({.strict = true}, any_gpu);
  for (const Step& step : {lookup, weights_gradient, update}) {
    const Graph graph([&] {
      EXPECT_TRUE(throws("strict", [&] { step.launch(trial); }));
      hold_stream();
    });
    graph.replay();
    EXPECT_EQ(trial.changes(), "") << trial.describe();
  }
  EXPECT_TRUE(trial.run_everything());
}

class EmbeddingLaunchOverlap : public OnGpu {
 protected:
  /// Calls `test(trial, step)` for every kernel.
  static void for_each_step(const auto& test) {
    for (const Pooling pooling : {Pooling::mean, Pooling::none}) {
      EmbeddingTrial trial(typical(pooling), any_gpu);
      ASSERT_TRUE(
          trial.run_everything());  // Also loads the kernels, which would outlast the sleep.
      for (const Step& step : all_steps(trial)) test(trial, step);
    }
  }

  static Operand like(const Matrix& view) {
    return {any_gpu, view.dtype, {1, view.rows, view.cols}, contiguous};
  }

  /// A copy of the bits of a contiguous view.
  static Operand copy_of(const Matrix& view) {
    Operand copy = like(view);
    copy_late(copy.view(), view);
    finish();
    return copy;
  }
};

TEST_F(EmbeddingLaunchOverlap, NoInputIsReadBeforeThePreviousKernelHasWrittenIt) {
  for_each_step([](EmbeddingTrial& trial, const Step& step) {
    for (const auto& [name, input] : {std::pair("The table", &trial.table(1)),
                                      {"The moments", &trial.moments(1)},
                                      {"The indices", &trial.indices()},
                                      {"The offsets", &trial.offsets()},
                                      {"The weights", &trial.weights()},
                                      {"The gradient", &trial.gradient()}}) {
      const Operand values = copy_of(input->view());
      blank(input->view());
      hold_stream();
      copy_late(input->view(), values.view());
      step.launch(trial);
      ASSERT_TRUE((trial.*step.check)()) << name << " came late.";
    }
  });
}

TEST_F(EmbeddingLaunchOverlap, NothingIsWrittenWhileThePreviousKernelStillReadsIt) {
  for_each_step([](EmbeddingTrial& trial, const Step& step) {
    const std::span<std::byte> scratch = trial.workspace();
    for (const auto& [name, result] :
         {std::pair("output", trial.output().view()),
          {"weights' gradient", trial.weights_gradient().view()},
          {"table", trial.table(0).view()},
          {"moments", trial.moments(1).view()},
          {"workspace", row_major(scratch.data(), f32, 1, std::ssize(scratch) / 4)}}) {
      const Operand before = copy_of(result);
      const Operand seen = like(result);
      hold_stream();
      copy_late(seen.view(), result);
      step.launch(trial);
      ASSERT_TRUE((trial.*step.check)());
      ASSERT_EQ(differing_bits(seen.view(), before.view()), "")
          << "The " << name << " was written early by " << trial.describe();
    }
  });
}

// A call that shares nothing with the slow kernel must still wait for it, on behalf of the next.
TEST_F(EmbeddingLaunchOverlap, ADependencyIsNotLostAcrossAnUnrelatedCall) {
  EmbeddingTrial later({}, any_gpu);
  ASSERT_TRUE(later.run_lookups());
  const Operand values = copy_of(later.table(0).view());
  for_each_step([&](EmbeddingTrial& trial, const Step& step) {
    blank(later.table(0).view());
    hold_stream();
    copy_late(later.table(0).view(), values.view());
    step.launch(trial);
    later.launch_lookup();
    EXPECT_TRUE((trial.*step.check)());
    EXPECT_TRUE(later.check_lookup()) << "The call before was " << trial.describe();
  });
}

// Each call reads or overwrites the tables, or the workspace, that the one before it has used.
TEST_F(EmbeddingLaunchOverlap, StepsOfTrainingDoNotOutrunEachOther) {
  const auto train = [](EmbeddingTrial& trial, bool waits) {
    for (int round = 0; round < 3; ++round) {
      for (const Step& step : {update, update, weights_gradient, lookup, update}) {
        step.launch(trial);
        if (waits) trial.await();
      }
    }
  };
  Workload workload = typical(Pooling::sum);
  workload.batch = 500;  // Enough for the sort to take several launches.
  EmbeddingTrial patient(workload, any_gpu);
  train(patient, true);
  ASSERT_TRUE(patient.check_surroundings());
  for (const bool as_graph : {false, true}) {
    EmbeddingTrial trial(workload, any_gpu);
    if (as_graph) {
      const Graph graph([&] { train(trial, false); });
      graph.replay();
      trial.await();
    } else {
      hold_stream();
      train(trial, false);
    }
    EXPECT_TRUE(trial.check_surroundings());
    EXPECT_EQ(trial.differences(patient), "") << (as_graph ? "In a graph" : "In a stream");
  }
}

}  // namespace
}  // namespace tilewright::test
