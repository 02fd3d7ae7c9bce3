// One step on several batches and some of the tables, with state and settings on their device.
// Values are small integers, so that summed gradients are exact.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/error_bound.hpp"
#include "support/fixtures.hpp"

namespace tilewright::test {
namespace {

using embedding::Batch;
using embedding::Trained;
using embedding::UpdateOptions;

/// Values on a device, with guard bands.
template <class T>
class Array {
 public:
  Array(Device device, std::int64_t size, T value = 0)
      : words_(device, f32, {.cols = size * words}, contiguous) {
    set(value);
  }

  void set(T value) const {
    for (T& each : span_of(words_.shadow())) each = value;
    words_.upload();
  }

  [[nodiscard]] std::span<T> span() const { return span_of(words_.view()); }
  [[nodiscard]] T* data() const { return span().data(); }

  [[nodiscard]] std::vector<T> read() const {
    const Operand copy = words_.download();
    const std::span<T> values = span_of(copy.view());
    const std::vector<T> result(values.begin(), values.end());
    EXPECT_EQ(copy.wipe(), "");
    return result;
  }

 private:
  static constexpr int words = sizeof(T) / 4;

  static std::span<T> span_of(const Matrix& row) {
    return {static_cast<T*>(const_cast<void*>(row.data)),
            static_cast<std::size_t>(row.cols / words)};
  }

  Shadowed words_;
};

/// The first trial's tables take the gradients of all.
class Accumulation {
 public:
  Accumulation(const Workload& workload, int count, Device device) {
    for (int turn = 0; turn < count; ++turn) {
      Workload each = varied(workload, turn);
      each.values = small_integers;
      each.batch += std::int64_t{7} * turn;
      if (turn == 2) each.gradient = by_columns;
      EmbeddingTrial& trial = trials_.emplace_back(each, device);
      EXPECT_TRUE(trial.run_lookups());  // For its argmax.
      batches.push_back({trial.bags(), trial.gradient().view()});
    }
  }

  [[nodiscard]] const EmbeddingTrial& first() const { return trials_.front(); }

  void update(UpdateOptions options) const {
    options.stream = first().stream;
    first().library().update(batches, options);
    first().await();
  }

  [[nodiscard]] EmbeddingReference::RowGradients gradients(int table) const {
    EmbeddingReference::RowGradients sums;
    for (const EmbeddingTrial& trial : trials_) {
      trial.reference().add_gradients(table, trial.gradient().shadow(), sums);
    }
    return sums;
  }

  /// `step_of(row, col, gradient)` is what an element that is hit must have lost, within `ulps` of
  /// the larger of the two. Other rows must be as they were.
  void expect_step(int table, double ulps, const auto& step_of) const {
    const Shadowed& rows = first().table(table);
    const Operand found = rows.download();
    const auto sums = gradients(table);
    for (std::int64_t row = 0; row < found.view().rows; ++row) {
      for (std::int64_t col = 0; col < found.view().cols; ++col) {
        const double old = value_at(rows.shadow(), row, col);
        const double step = sums.contains(row) ? step_of(row, col, sums.at(row)[col]) : 0;
        ASSERT_NEAR(value_at(found.view(), row, col), old - step,
                    step == 0 ? 0 : ulps * ulp * std::max(std::abs(old), std::abs(step)))
            << "Table " << table << " at " << row << ", " << col;
      }
    }
    rows.accept();
  }

  void expect_sgd(int table, double lr) const {
    expect_step(table, 0, [&](auto, auto, double gradient) { return lr * gradient; });
  }

  std::vector<Batch> batches;

 private:
  std::deque<EmbeddingTrial> trials_;
};

BACK_END_SUITE(EmbeddingOptimizer);

TEST_P(EmbeddingOptimizer, NoBatchIsLostOrReadAsAnothersType) {
  for (const Pooling pooling : {Pooling::sum, Pooling::none, Pooling::max}) {
    for (const int dim : {5, 132}) {
      for (const int count : {2, 5}) {
        const Accumulation sum({.tables = {{Format::f32, dim, 3}, {Format::f32, dim, 400}},
                                .feature_table = {1, 0, 1},
                                .pooling = pooling},
                               count, device());
        sum.update(sgd);
        for (const int table : {0, 1}) sum.expect_sgd(table, sgd.lr);
        ASSERT_EQ(sum.first().changes(), "");
      }
    }
  }
}

TEST_P(EmbeddingOptimizer, GradientsThatCancelLeaveNoTraceInAdagrad) {
  Accumulation sum({}, 1, device());
  const EmbeddingTrial& trial = sum.first();
  const Array<float> minus_ones(device(), trial.bags().indices.size, -1);
  sum.batches.push_back(sum.batches.front());
  sum.batches.back().bags.weights =
      vector_of(minus_ones.data(), f32, trial.bags().indices.size).on(device());
  sum.update(adagrad);
  EXPECT_EQ(trial.changes(), "");
}

// More tables than one launch can describe.
TEST_P(EmbeddingOptimizer, TablesThatAreLeftOutNeitherChangeNorNeedToBeTrainable) {
  Workload workload{.tables = {}, .batch = 3};
  std::vector<Trained> trained;
  std::vector<int> numbers;
  for (int table = 0; table < 100; ++table) {
    workload.tables.push_back({table % 3 == 0 ? Format::torch_int8 : Format::f32, 1 + (table % 9)});
    if (table % 3 != 1 && table != 98) continue;
    trained.insert(trained.begin(), {table});
    numbers.push_back(table);
  }
  const Accumulation sum(workload, 2, device());
  const Array<float> norms(device(), 100, NAN);
  const Array<float> half(device(), 1, 0.5F);
  sum.first().library().squared_norms(
      sum.batches, norms.span(),
      {.tables = numbers, .gradient_factor = half.data(), .stream = sum.first().stream});
  sum.update({.lr = 2, .tables = trained});

  std::vector<float> right(100);
  for (const int table : numbers) {
    sum.expect_sgd(table, 2);
    for (const auto& [row, values] : sum.gradients(table)) {
      for (const double value : values) right[table] += static_cast<float>(value * value / 4);
    }
  }
  EXPECT_EQ(sum.first().changes(), "");
  EXPECT_EQ(norms.read(), right);
}

TEST_P(EmbeddingOptimizer, AdamForgetsNeitherItsMomentsNorEachTablesOwnCount) {
  for (const int dim : {3, 136}) {
    const Accumulation sum({.tables = {{Format::f32, dim, 300}, {Format::f32, dim, 4}}}, 2,
                           device());
    std::deque<Array<float>> moments;
    std::deque<Array<std::int64_t>> steps;
    std::vector<Trained> trained;
    for (int table = 0; table < 2; ++table) {
      const std::int64_t size = sum.first().tables()[table].rows * dim;
      trained.push_back({table, moments.emplace_back(device(), size).span(),
                         moments.emplace_back(device(), size).span(),
                         steps.emplace_back(device(), 1, 40 * table).data()});
    }
    for (int round = 1; round <= 3; ++round) {
      sum.update({.optimizer = Optimizer::adam, .lr = 0.25F, .eps = 0.125F, .tables = trained});
      // With a constant gradient the moments are known shares of it.
      const double first = 1 - std::pow(0.9, round);
      const double second = 1 - std::pow(0.999, round);
      for (int table = 0; table < 2; ++table) {
        const int step = (40 * table) + round;
        EXPECT_EQ(steps[table].read().front(), step);
        const double rate = 0.25 * std::sqrt(1 - std::pow(0.999, step)) / (1 - std::pow(0.9, step));
        const std::vector<float> squares = moments[2 * table].read();
        const std::vector<float> means = moments[(2 * table) + 1].read();
        sum.expect_step(table, 8, [&](std::int64_t row, std::int64_t col, double g) {
          EXPECT_NEAR(means[(row * dim) + col], first * g, 4 * ulp * first * std::abs(g));
          EXPECT_NEAR(squares[(row * dim) + col], second * g * g, 4 * ulp * second * g * g);
          return rate * first * g / ((std::sqrt(second) * std::abs(g)) + 0.125);
        });
      }
    }
  }
}

TEST_P(EmbeddingOptimizer, SettingsOnTheDeviceAreNotIgnoredAndAnOverflowSkipsTheCountToo) {
  Accumulation sum({}, 2, device());
  const Array<float> lr(device(), 1, 8);
  const Array<float> factor(device(), 1, 0.125F);
  const Array<float> found_inf(device(), 1, 1);
  const Array<std::int64_t> step(device(), 1, 5);
  const std::vector<Trained> trained{{.table = 0, .step = step.data()},
                                     {.table = 1, .step = step.data()}};
  const UpdateOptions options{.tables = trained,
                              .device_lr = lr.data(),
                              .gradient_factor = factor.data(),
                              .found_inf = found_inf.data()};
  sum.update(options);
  EXPECT_EQ(sum.first().changes(), "");
  EXPECT_EQ(step.read().front(), 5);

  found_inf.set(0);
  sum.update(options);
  for (const int table : {0, 1}) sum.expect_sgd(table, 1);
  EXPECT_EQ(step.read().front(), 6);

  sum.batches.clear();
  sum.update(options);
  EXPECT_EQ(sum.first().changes(), "");
  EXPECT_EQ(step.read().front(), 7);
}

// A step of 1e-4 is a fortieth of the spacing below 1.
TEST_P(EmbeddingOptimizer, ReplaysOfOneSmallStepDoNotLeaveABf16TableWhereItWas) {
  constexpr int dim = 512;
  const EmbeddingTrial trial({.tables = {{Format::bf16, dim, 1}}, .offsets = {0, 1}}, device());
  for (const Shadowed* ones : {&trial.table(0), &trial.gradient()}) {
    fill(ones->shadow(), 1.0F);
    ones->upload();
  }
  const Array<float> lr(device(), 1, 1);
  const Array<std::int64_t> step(device(), 1);
  const Trained trained{.step = step.data()};
  const auto update = [&] {
    trial.library().update(
        trial.bags(), trial.gradient().view(),
        {.stream = trial.stream, .tables = {&trained, 1}, .device_lr = lr.data()});
  };
  std::optional<Graph> graph;
  if (device() != host) graph.emplace(update);
  lr.set(1e-4F);
  for (int i = 0; i < 1000; ++i) graph ? graph->replay() : update();
  trial.await();

  EXPECT_EQ(step.read().front(), 1000);
  const Operand found = trial.table(0).download();
  double mean = 0;
  for (int col = 0; col < dim; ++col) mean += value_at(found.view(), 0, col) / dim;
  EXPECT_NEAR(mean, 0.9, 5 * std::sqrt(0.1 * 0x1p-8 / dim));  // Five standard deviations.
}

}  // namespace
}  // namespace tilewright::test
