// The embedding kernels on simulated waves, against the host back end. Values are small integers,
// so that the order of a sum does not matter.
// clang-format off
#include "simulated_wave.hpp"
// clang-format on

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "core/dtype.hpp"
#include "embedding/backend.hpp"
#include "embedding/copy.cuh"
#include "embedding/max.cuh"
#include "embedding/norm.cuh"
#include "embedding/pool.cuh"
#include "embedding/sequence.hpp"
#include "embedding/targets.hpp"
#include "embedding/update.cuh"
#include "embedding/validate.hpp"

namespace tilewright::embedding {
namespace {

using test::SimulatedWave;
using Bytes = std::vector<std::byte>;

constexpr int sm_count = 132;

/// Seeded tables and bags, most with weights, padding and a few indices to skip. Two of one seed
/// are alike.
class Scene {
 public:
  Scene(unsigned seed, bool is_trained)
      : is_aligned(seed % 3 == 0), is_plain_(!is_trained && seed % 6 == 3), engine_(seed) {
    const Pooling pooling =
        one_of({Pooling::sum, Pooling::sum, Pooling::mean, Pooling::none, Pooling::max});
    for (int count = 1 + below(3); count > 0; --count) {
      const bool is_alike = pooling == Pooling::none && !views.empty();
      const int dim =
          round_up(one_of({1, 3, 4, 8, 24, 31, 64, 100, 129, 136, 264, 520}), is_plain_    ? 8
                                                                              : is_aligned ? 4
                                                                                           : 1);
      views.push_back(add_table(static_cast<Format>(below(is_trained ? 3 : 7)),
                                is_alike ? static_cast<int>(views[0].dim) : dim));
    }
    std::vector<int> feature_table(views.size() + 1);
    std::iota(feature_table.begin() + 1, feature_table.end(), 0);
    const Options options{feature_table, pooling, false, !is_plain_};
    features = features_of(views, options);

    const int samples = !is_trained && seed % 5 == 1 ? 11 + below(9) : 1 + below(5);
    draw_bags(samples, pooling, is_trained ? one_of({3, 150}) : one_of({1, 2, 12, 70}));
    const auto count = std::ssize(indices_);
    Bags bags{integers(indices_.data(), count), integers(offsets_.data(), std::ssize(offsets_))};
    if (pooling != Pooling::max && !is_plain_)
      bags.weights = vector_of(weights_.data(), f32, count);
    bags.padded = true;
    job = job_of(bags, features.size(), options);
    job.features = features.data();
    job.faults = &faults;

    const DType dtype = one_of({f32, f16, bf16});
    const std::int64_t rows = pooling == Pooling::none ? count : samples;
    const int cols = features.back().column + features.back().rows.dim;
    matrix.resize(rows * cols * size_of(dtype));
    for (int i = 0; i < rows * cols; ++i) store_element(matrix.data(), dtype, i, small());
    job.matrix = (below(4) == 0 ? col_major : row_major)(matrix.data(), dtype, rows, cols);
    if (pooling != Pooling::max) return;
    for (int i = 0; i < rows * cols; ++i) argmax.push_back(below(static_cast<int>(count)));
    job.argmax = argmax.data();
  }

  /// Spoils an index, and makes that a fault.
  void spoil() {
    indices_[0] = -1;
    job.skips_bad_indices = false;
  }

  [[nodiscard]] Grouping grouping(int wave_width) const {
    return {widest(), is_aligned, wave_width};
  }

  [[nodiscard]] int widest() const {
    return static_cast<int>(std::ranges::max(views, {}, &Table::dim).dim);
  }

  [[nodiscard]] std::vector<Target> targets(Optimizer optimizer) {
    std::vector<Trained> trained;
    Arguments memory;
    for (int i = 0; const Table& table : views) {
      memory.push_back(validate_table("table", table));
      const std::span<float> state = moments[i];
      const std::size_t size = optimizer == Optimizer::adam ? state.size() / 2 : table.rows;
      if (i != 1) trained.push_back({i, state.first(size), state.last(size), &steps});
      ++i;
    }
    return Targets({views, features, memory, host}, {.optimizer = optimizer, .tables = trained})
        .list;
  }

  bool is_aligned;
  std::vector<Table> views;
  std::vector<Bytes> tables;
  std::vector<std::int32_t> argmax;
  std::int64_t steps = 3;
  std::vector<std::vector<float>> moments;
  std::vector<Feature> features;
  Bytes matrix;
  FaultMailbox mailbox;
  FaultRecord faults{&mailbox};
  Job job;

 private:
  int below(int limit) { return static_cast<int>(engine_() % limit); }
  float small() { return static_cast<float>(below(5) - 2); }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<int>(values.size()))];
  }

  Table add_table(Format format, int dim) {
    const int count = one_of({2, 3, 40});
    const RowLayout layout(format, dim);
    const int stride = layout.padded_bytes + (is_aligned ? 0 : one_of({0, 0, layout.bytes_of(1)}));
    Bytes& bytes = tables.emplace_back(count * stride);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
    for (int row = 0; row < count; ++row) {
      const int floats = layout.is_quantized() ? 2 : dim;
      Bytes values(static_cast<std::size_t>(floats) * size_of(layout.dtype));
      for (int i = 0; i < floats; ++i) store_element(values.data(), layout.dtype, i, small());
      std::ranges::copy(values,
                        &bytes[row * stride + (layout.is_quantized() ? layout.scale_at : 0)]);
    }
    moments.emplace_back(2 * count * dim, 1);
    return {bytes.data(), format,
            count,        dim,
            stride,       host,
            nullptr,      below(3) == 0 && !is_plain_ ? std::optional(0) : std::nullopt};
  }

  void draw_bags(int samples, Pooling pooling, int longest) {
    for (const Feature& feature : features) {
      for (int sample = 0; sample < samples; ++sample) {
        offsets_.push_back(static_cast<int>(indices_.size()));
        auto length = static_cast<unsigned>(below(longest + 1));
        if (pooling == Pooling::none) length /= 8;
        if (pooling == Pooling::mean) length = std::bit_floor(length);  // To divide exactly.
        while (length > 0) {
          const std::uint32_t row = engine_() % (feature.rows.count + (is_plain_ ? 0 : 1));
          const bool is_bad = row == feature.rows.count;
          indices_.push_back(is_bad ? one_of({-1, 40}) : std::int64_t{row});
          if (pooling != Pooling::mean || (!is_bad && row != feature.padding)) --length;
        }
      }
    }
    offsets_.push_back(static_cast<int>(indices_.size()));
    indices_.insert(indices_.end(), 1 + below(3), -7);  // In no bag.
    weights_.resize(indices_.size());
    std::ranges::generate(weights_, [&] { return small(); });
  }

  bool is_plain_;
  std::mt19937 engine_;
  std::vector<std::int64_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> weights_;
};

void expect_same(Scene& actual, const Scene& expected) {
  EXPECT_TRUE(actual.matrix == expected.matrix);
  EXPECT_TRUE(actual.tables == expected.tables);
  EXPECT_EQ(actual.moments, expected.moments);
  EXPECT_EQ(actual.argmax, expected.argmax);
  EXPECT_EQ(actual.steps, expected.steps);
  EXPECT_FALSE(actual.mailbox.take());
}

template <class Wave>
void look_up(const Scene& scene, unsigned seed) {
  if (scene.job.pooling == Pooling::max) {
    const MaxParams params{scene.job, scene.grouping(Wave::width), 2};
    return Wave::run(3, [&](const Wave& wave) { pool_by_max(wave, params); });
  }
  const Sources sources(scene.features);
  if (scene.job.pooling == Pooling::none) {
    CopyParams params{scene.job, sources.all.data()};
    while (params.advance(sources, Wave::width, 1)) {
      Wave::run(params.waves + 1, [&](const Wave& wave) { copy_rows(wave, params); });
    }
    return;
  }
  const int log_splits = static_cast<int>(seed / 7 % (Spread::max_log_splits + 1));
  PoolParams params{
      scene.job, sources.all.data(),
      sources.have_equal_lanes() ? nullptr : sources.lanes_before.data(),
      seed % 5 < 2 ? Spread{.bags = Spread::short_bags} : Spread{.log_splits = log_splits}};
  const std::array forms{pool<PoolForm::plain, Wave>, pool<PoolForm::short_bags, Wave>,
                         pool<PoolForm::full, Wave>};
  const auto kernel = forms.at(static_cast<std::size_t>(params.form(sources)));
  while (params.advance(sources, Wave::width)) {
    Wave::run(params.waves + 1, [&](const Wave& wave) { kernel(wave, params); });
  }
}

template <class Wave>
void expect_right_lookups() {
  for (unsigned seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    Scene actual(seed, false);
    const Scene expected(seed, false);
    const auto backend = host_backend(expected.features);
    backend->lookup(expected.job, {}, nullptr);
    look_up<Wave>(actual, seed);
    expect_same(actual, expected);
    if (seed % 4 != 0) continue;
    actual.spoil();
    look_up<Wave>(actual, seed);
    EXPECT_EQ(actual.mailbox.take().urgency(), backend->audit({&actual.job, 1}, nullptr).urgency());
  }
}

TEST(EmbeddingKernels, NoLaneOf32MissesItsShareOfALookup) {
  expect_right_lookups<SimulatedWave<32>>();
}

TEST(EmbeddingKernels, NoLaneOf64MissesItsShareOfALookup) {
  expect_right_lookups<SimulatedWave<64>>();
}

using Warp = SimulatedWave<32>;

/// For `run_update`.
struct SimulatedKernels {
  static constexpr int wave_width = Warp::width;

  template <class Params>
  static void run(std::int64_t waves, const Params& params,
                  void (*kernel)(const Warp&, const Params&)) {
    Warp::run(round_up(waves, 2), [&](const Warp& wave) { kernel(wave, params); });
  }

  static void start(std::int64_t waves, const StartParams& params) {
    run(waves, params, start_targets<Warp>);
  }
  static void list(std::int64_t waves, const ListParams& params) {
    run(waves, params, list_terms<Warp>);
  }
  static void sort(const Scratch& scratch, int count, const Keying& keying) {
    std::ranges::stable_sort(std::span(scratch.keys, count), {}, [&](std::uint64_t key) {
      return keying.row(key) % (1ULL << keying.row_bits);
    });
  }
  static void add_pieces(std::int64_t waves, const UpdateParams& params) {
    run(waves, params,
        params.grouping.is_aligned ? embedding::add_pieces<true, Warp>
                                   : embedding::add_pieces<false, Warp>);
  }
  template <Optimizer optimizer>
  static void update_by(std::int64_t waves, const UpdateParams& params) {
    if (params.step.optimizer != optimizer) return;
    run(waves, params,
        params.grouping.is_aligned ? update_rows<optimizer, true, Warp>
                                   : update_rows<optimizer, false, Warp>);
  }
  static void update(std::int64_t waves, const UpdateParams& params) {
    update_by<Optimizer::sgd>(waves, params);
    update_by<Optimizer::rowwise_adagrad>(waves, params);
    update_by<Optimizer::adam>(waves, params);
  }
  static void square(std::int64_t waves, const UpdateParams& params) {
    run(waves, params,
        params.grouping.is_aligned ? square_rows<true, Warp> : square_rows<false, Warp>);
  }
  static void add_shares(std::int64_t waves, const NormParams& params) {
    run(waves, params, embedding::add_shares<Warp>);
  }
  static void add_norms(std::int64_t waves, const NormParams& params) {
    run(waves, params, embedding::add_norms<Warp>);
  }
};

/// The scene's job comes twice.
void update(Scene& scene, const Step& step, bool is_simulated, float* norms = nullptr) {
  std::vector jobs(2, scene.job);
  std::vector<Target> targets = scene.targets(step.optimizer);
  const Update update{jobs, targets, step, norms};
  if (!is_simulated) {
    host_backend(scene.features)->update(update, nullptr, nullptr);
    return;
  }
  Bytes memory(Scratch(jobs, targets.size(), scene.widest(), 0, nullptr).bytes, std::byte{0xff});
  run_update(update, Scratch(jobs, targets.size(), scene.widest(), 0, memory.data()),
             scene.is_aligned, 1, SimulatedKernels());
}

TEST(EmbeddingKernels, NoTermOfAnUpdateIsLostOrAddedTwiceWhereRunsAreCut) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Scene actual(seed, true);
    Scene expected(seed, true);
    Step step{seed % 2 == 0 ? Optimizer::sgd : Optimizer::adam, 0.3F, 0, seed, 0.9, 0.99};
    if (actual.job.indices.size < 100 &&
        actual.job.pooling != Pooling::mean) {  // Squares are exact.
      step.optimizer = Optimizer::rowwise_adagrad;
      std::vector<float> norms(actual.views.size(), NAN), right(norms);
      update(actual, {}, true, norms.data());
      update(expected, {}, false, right.data());
      EXPECT_EQ(norms, right);
    }
    update(actual, step, true);
    update(expected, step, false);
    expect_same(actual, expected);
  }
}

TEST(EmbeddingKernels, AFaultLeavesNoTraceOfAnUpdateButItsReport) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    Scene actual(seed, true);
    actual.spoil();
    const Fault fault = host_backend(actual.features)->audit({&actual.job, 1}, nullptr);
    if (!fault) continue;
    update(actual, {.lr = 1}, true);
    EXPECT_EQ(actual.mailbox.take().urgency(), fault.urgency());
    expect_same(actual, Scene(seed, true));
  }
}

TEST(EmbeddingKernels, NoIndexGetsAnothersGradient) {
  for (unsigned seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Scene scene(seed, false);
    const bool is_for_rows = seed % 2 == 0 || scene.job.pooling == Pooling::max;
    const Gradient of = is_for_rows ? Gradient::of_rows : Gradient::of_weights;
    const std::int64_t count = scene.job.indices.size;
    const int cols = is_for_rows ? scene.widest() : 1;
    std::vector<float> actual(count * cols, NAN), expected(actual);
    host_backend(scene.features)
        ->differentiate(scene.job, of, row_major(expected.data(), f32, count, cols), nullptr);
    Grouping grouping = scene.grouping(Warp::width);
    grouping.is_aligned &= has_plain_gradient(scene.job);
    const int terms = Warp::width >> seed % (grouping.log_lanes + 1);
    const GradientParams params{scene.job, of,    row_major(actual.data(), f32, count, cols),
                                grouping,  terms, ceil_div(count, terms)};
    SimulatedKernels::run(params.waves, params, differentiate<Warp>);
    EXPECT_EQ(actual, expected);
    EXPECT_FALSE(scene.mailbox.take());
  }
}

/// The bags of a thread, and the threads of a bag.
std::pair<int, int> spread_of(int dim, int samples, int length) {
  const std::vector<Feature> features(32, {Rows({.rows = 1000, .dim = dim})});
  const Job job =
      job_of({{.size = std::int64_t{32} * samples * length}, {.size = 32 * samples + 1}},
             features.size(), {});
  const Spread spread = spread_for(Sources(features), job, sm_count);
  return {spread.bags, 1 << spread.log_splits};
}

TEST(EmbeddingPlan, AThreadTakesSeveralBagsOnlyIfTheyAreShortAndFillTheGpu) {
  EXPECT_EQ(spread_of(128, 2048, 20), std::pair(1, 1));
  EXPECT_EQ(spread_of(128, 2048, 1), std::pair(4, 1));
  EXPECT_EQ(spread_of(128, 16, 1), std::pair(1, 1));
}

TEST(EmbeddingPlan, AFewLongBagsDoNotLeaveTheGpuIdle) {
  EXPECT_EQ(spread_of(8, 16, 1000), std::pair(1, 16));
}

TEST(EmbeddingPlan, NoLaunchReachesTwoToThe32Threads) {
  const Sources sources(std::vector<Feature>(3, {Rows({.rows = 1, .dim = 1})}));
  PoolParams params{.job = {.matrix = {.rows = 700'000'000}}, .spread = {.log_splits = 4}};
  unsigned covered = 0;
  while (params.advance(sources, 64)) {
    EXPECT_LT(std::int64_t{params.waves} * 64, std::int64_t{1} << 32);
    EXPECT_EQ(params.first_sample, covered);
    covered = params.end_sample;
  }
  EXPECT_EQ(covered, 700'000'000U);
}

}  // namespace
}  // namespace tilewright::embedding
