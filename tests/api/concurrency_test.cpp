// Calls from many threads, on many streams, in graphs, and on another GPU.
#include <array>
#include <cstddef>
#include <deque>
#include <future>
#include <optional>
#include <string>
#include <vector>

#include "core/dtype.hpp"
#include "support/child.hpp"
#include "support/elements.hpp"
#include "support/fixtures.hpp"
#include "support/interference.hpp"
#include "support/streams.hpp"

namespace tilewright::test {
namespace {

Product without_workspace(Product product, int seed = 0) {
  product.own_workspace = false;
  product.seed = seed;
  return product;
}

DENSE_AND_SPARSE_SUITE(Threads);

TEST_P(Threads, EightAtOnceNeitherShareScratchNorHangOnAFullGpu) {
  std::optional<BackgroundLoad> load;
  if (device() != host) load.emplace(BackgroundLoad::Kind::whole_gpu);
  const auto work = [where = device()](int seed) {
    for (const Product& product : typical_products()) {
      Trial trial(without_workspace(product, seed), where);
      for (int round = 0; round < 2; ++round) EXPECT_TRUE(trial.run_contenders());
    }
  };
  std::vector<std::future<void>> threads(8);
  int seed = 0;
  for (auto& thread : threads) thread = std::async(std::launch::async, work, ++seed);
  for (auto& thread : threads) thread.get();
}

FAMILY_SUITE(Streams);

// Such a thread has no CUDA context yet, and with an index in the views nothing asks for one.
TEST_P(Streams, ANewThreadsFirstCallDoesNotLackAContext) {
  const OwnStream stream;
  for_each_kind_of_kernel([&](const Product& product, const std::string& kernel) {
    for (const Device device : {any_gpu, gpu(0)}) {
      Trial trial(without_workspace(product), device);
      trial.force(kernel);
      trial.options.stream = device == any_gpu ? stream.get() : nullptr;
      on_new_thread([&] { trial.launch(); });
      EXPECT_TRUE(trial.check());
    }
  });
}

TEST_P(Streams, OneThreadsStreamsAndGraphsDoNotShareScratch) {
  const OwnStream first;
  const OwnStream second;
  const OwnStream third;
  for_each_kind_of_kernel([&](const Product& product, const std::string& kernel) {
    std::deque<Trial> trials;
    for (int seed = 0; seed < 3; ++seed) {
      trials.emplace_back(without_workspace(product, seed), any_gpu).force(kernel);
    }
    const Graph one([&] { trials[0].launch(); });
    const Graph other([&] { trials[1].launch(); });
    trials[0].options.stream = first.get();
    trials[1].options.stream = second.get();
    trials[2].options.stream = third.get();
    for (int round = 0; round < 5; ++round) {
      for (const Trial& trial : trials) hold_stream(trial.options.stream);
      one.replay(first.get());
      other.replay(second.get());
      trials[2].launch();
      for (const Trial& trial : trials) await(trial);
      for (const Trial& trial : trials) ASSERT_TRUE(trial.check());
    }
  });
}

TEST_P(Streams, OperandsOnAnotherGpuNeitherFailNorChangeTheCurrentOne) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  on_new_thread([] {
    require(cudaSetDevice(1));
    const OwnStream stream;
    for_each_kind_of_kernel([&](const Product& product, const std::string& kernel) {
      Trial trial(without_workspace(product), any_gpu);
      trial.force(kernel);
      trial.options.stream = stream.get();
      require(cudaSetDevice(0));
      trial.launch();
      EXPECT_EQ(current_gpu(), 0);
      require(cudaSetDevice(1));
      EXPECT_TRUE(trial.check());
    });
  });
}

FAMILY_SUITE(Graphs);
using FirstCall = OnGpu;

/// Each replay meets new values, so a result left over from the last one is wrong.
void expect_right_replays(const Graph& graph, const std::deque<Trial>& trials) {
  for (int seed = 100; seed < 103; ++seed) {
    for (const Trial& trial : trials) fill(trial.a, small_integers, seed);
    graph.replay();
    for (const Trial& trial : trials) {
      if (family_has_failed(trial.options.kernel)) continue;
      EXPECT_TRUE(trial.check());
    }
  }
}

TEST_F(FirstCall, DoesNotBreakACapture) {
  in_child_process([] {
    // Nothing can be allocated under capture, so there is a trial for every possible contender.
    const std::size_t most_contenders = kinds().size();
    std::deque<Trial> trials;
    for (const Product& product : all_typical_products()) {
      for (std::size_t i = 0; i < most_contenders; ++i) {
        trials.emplace_back(without_workspace(product.packed_on_host()), any_gpu);
      }
    }
    const Graph graph([&] {
      std::vector<std::string> kernels;
      for (std::size_t i = 0; i < trials.size(); ++i) {
        const std::size_t place = i % most_contenders;
        if (place > 0) trials[i].force(kernels[place % kernels.size()]);
        trials[i].launch();
        if (place == 0) kernels = trials[i].contenders();
      }
    });
    for (const Trial& trial : trials) EXPECT_EQ(trial.output().written(), "");
    expect_right_replays(graph, trials);
  });
}

TEST_P(Graphs, NothingThatAGraphNeedsDiesWithTheCapturingThread) {
  std::deque<Trial> trials;
  for_each_kind_of_kernel([&](const Product& product, const std::string& kernel) {
    trials.emplace_back(product, any_gpu).force(kernel);
    trials.emplace_back(without_workspace(product), any_gpu).force(kernel);
  });
  std::optional<Graph> graph;
  on_new_thread([&] {
    graph.emplace([&] {
      for (const Trial& trial : trials) trial.launch();
    });
  });
  if (!graph) FAIL() << "Nothing was captured.";
  expect_right_replays(*graph, trials);
}

// Under capture such a pointer is only a reservation: there is no memory behind it yet.
TEST_P(Graphs, OperandsAllocatedInsideTheCaptureAreNotRefused) {
  const auto enqueue = [](const Trial& trial) {
    Call call = trial.arguments();
    const auto bytes_of = [](const Matrix& view) {  // Whole rows or columns, padding included.
      return view.batch * view.batch_stride * size_of(view.dtype);
    };
    const auto copy = [&](const Matrix& to, const Matrix& from) {
      require(cudaMemcpyAsync(const_cast<void*>(to.data), from.data, bytes_of(from),
                              cudaMemcpyDeviceToDevice, thread_stream()));
    };
    const std::array operands{&Call::a, trial.is_packed() ? &Call::packed : &Call::b, &Call::d};
    for (const auto operand : operands) {
      void* data = nullptr;
      require(cudaMallocAsync(&data, bytes_of(trial.*operand), thread_stream()));
      (call.*operand).data = data;
      copy(call.*operand, trial.*operand);
    }
    call.launch();
    copy(trial.d, call.d);
    for (const auto operand : operands) {
      require(cudaFreeAsync(const_cast<void*>((call.*operand).data), thread_stream()));
    }
  };
  std::deque<Trial> trials;
  for_each_kind_of_kernel([&](const Product& product, const std::string& kernel) {
    trials.emplace_back(without_workspace(product), any_gpu).force(kernel);
  });
  const Graph graph([&] {
    for (const Trial& trial : trials) enqueue(trial);
  });
  expect_right_replays(graph, trials);
}

}  // namespace
}  // namespace tilewright::test
