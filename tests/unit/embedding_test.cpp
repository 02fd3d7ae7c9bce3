// The embedding kernels on simulated waves, against the host back end. Values are small integers,
// so that the order of a sum does not matter.
// clang-format off
#include "simulated_wave.hpp"
// clang-format on

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <random>
#include <vector>

#include "core/dtype.hpp"
#include "embedding/backend.hpp"
#include "embedding/lookup.cuh"
#include "embedding/update.cuh"
#include "embedding/validate.hpp"

namespace tilewright::embedding {
namespace {

using test::SimulatedWave;
using Bytes = std::vector<std::byte>;

constexpr int sm_count = 132;

/// Seeded tables and bags, with a few faults. Two of one seed are alike.
class Scene {
 public:
  Scene(unsigned seed, bool is_trained) : engine_(seed) {
    const Pooling pooling = one_of({Pooling::sum, Pooling::mean, Pooling::none});
    std::vector<Table> views;
    for (int count = 1 + below(3); count > 0; --count) {
      const bool is_alike = pooling == Pooling::none && !views.empty();
      const int dim = one_of({1, 3, 4, 8, 24, 31, 64, 100, 129, 136, 264, 520});
      views.push_back(add_table(static_cast<Format>(below(is_trained ? 3 : 7)),
                                is_alike ? static_cast<int>(views[0].dim) : dim));
    }
    std::vector<int> feature_table(views.size() + 1);
    std::iota(feature_table.begin() + 1, feature_table.end(), 0);
    features = features_of(views, {.feature_table = feature_table, .pooling = pooling});

    const int samples = 1 + below(5);
    draw_bags(samples, pooling, is_trained ? one_of({3, 150}) : one_of({1, 2, 12, 70}));
    const auto count = std::ssize(indices_);
    job = job_of({integers(indices_.data(), count), integers(offsets_.data(), std::ssize(offsets_)),
                  vector_of(weights_.data(), f32, count)},
                 features.size(), pooling);
    job.features = features.data();
    job.faults = &faults;

    const DType dtype = one_of({f32, f16, bf16});
    const std::int64_t rows = pooling == Pooling::none ? count : samples;
    const int cols = features.back().column + features.back().rows.dim;
    matrix.resize(rows * cols * size_of(dtype));
    for (int i = 0; i < rows * cols; ++i) store_element(matrix.data(), dtype, i, small());
    job.matrix = (below(4) == 0 ? col_major : row_major)(matrix.data(), dtype, rows, cols);
  }

  std::vector<Bytes> tables;
  std::vector<std::vector<float>> moments;
  std::vector<Feature> features;
  Bytes matrix;
  FaultRecord faults;
  Job job;

 private:
  int below(int limit) { return static_cast<int>(engine_() % limit); }
  float small() { return static_cast<float>(below(5) - 2); }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(static_cast<int>(values.size()))];
  }

  Table add_table(Format format, int dim) {
    const int count = one_of({1, 3, 40});
    const RowLayout layout(format, dim);
    const int stride = layout.padded_bytes + one_of({0, 0, layout.bytes_of(1)});
    Bytes& bytes = tables.emplace_back(count * stride);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(engine_());
    for (int row = 0; row < count; ++row) {
      const int floats = layout.is_quantized() ? 2 : dim;
      Bytes values(static_cast<std::size_t>(floats) * size_of(layout.dtype));
      for (int i = 0; i < floats; ++i) store_element(values.data(), layout.dtype, i, small());
      std::ranges::copy(values,
                        &bytes[row * stride + (layout.is_quantized() ? layout.scale_at : 0)]);
    }
    return {bytes.data(), format, count, dim, stride, host, moments.emplace_back(count, 1).data()};
  }

  void draw_bags(int samples, Pooling pooling, int longest) {
    for (const Feature& feature : features) {
      for (int sample = 0; sample < samples; ++sample) {
        offsets_.push_back(static_cast<int>(indices_.size()));
        auto length = static_cast<unsigned>(below(longest + 1));
        if (pooling == Pooling::none) length /= 8;
        if (pooling == Pooling::mean) length = std::bit_floor(length);  // To divide exactly.
        for (; length > 0; --length) indices_.push_back(engine_() % feature.rows.count);
      }
    }
    offsets_.push_back(static_cast<int>(indices_.size()));
    indices_.insert(indices_.end(), 1 + below(3), -7);  // In no bag.
    for (int i = below(3); i > 0; --i) indices_[engine_() % indices_.size()] = one_of({-1, 40});
    if (pooling != Pooling::mean && below(4) == 0) {
      offsets_[engine_() % offsets_.size()] = one_of({-1, 1, 1 << 30});
    }
    weights_.resize(indices_.size());
    std::ranges::generate(weights_, [&] { return small(); });
  }

  std::mt19937 engine_;
  std::vector<std::int64_t> indices_;
  std::vector<std::int32_t> offsets_;
  std::vector<float> weights_;
};

void expect_same(const Scene& actual, const Scene& expected, Backend& backend) {
  EXPECT_TRUE(actual.matrix == expected.matrix);
  EXPECT_TRUE(actual.tables == expected.tables);
  EXPECT_EQ(actual.moments, expected.moments);
  const auto text = [&](const Fault& fault) {
    return fault ? describe(fault, actual.features) : "";
  };
  EXPECT_EQ(text(actual.faults.fault), text(backend.take_fault(nullptr)));
}

template <class Wave>
void expect_right_lookups() {
  for (unsigned seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    Scene actual(seed, false);
    const Scene expected(seed, false);
    const auto backend = host_backend(expected.features);
    backend->lookup(expected.job, {}, nullptr);

    const Slicing slicing(actual.features, Wave::width);
    LookupParams params{actual.job, slicing.slices.data(), slicing.starts.data(),
                        static_cast<int>(seed % std::bit_width(unsigned{Wave::width}))};
    while (params.advance(slicing, sm_count)) {
      Wave::run(params.waves + 1, [&](const Wave& wave) { lookup<accesses>(wave, params); });
    }
    expect_same(actual, expected, *backend);
  }
}

TEST(EmbeddingKernels, NoLaneOf32MissesItsShareOfALookup) {
  expect_right_lookups<SimulatedWave<32>>();
}

TEST(EmbeddingKernels, NoLaneOf64MissesItsShareOfALookup) {
  expect_right_lookups<SimulatedWave<64>>();
}

using Warp = SimulatedWave<32>;

template <class Params>
void run_threads(std::int64_t threads, Params params, void (*kernel)(const Warp&, const Params&)) {
  params.waves = ceil_div(threads, Warp::width);
  Warp::run(params.waves, [&](const Warp& wave) { kernel(wave, params); });
}

int widest_of(const Scene& scene) {
  return std::ranges::max(scene.features, {}, [](const Feature& f) { return f.rows.dim; }).rows.dim;
}

TEST(EmbeddingKernels, NoTermOfAnUpdateIsLostOrAddedTwiceWhereRunsAreCut) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Scene actual(seed, true);
    const Scene expected(seed, true);
    const bool has_exact_squares =
        actual.job.index_count < 100 && actual.job.pooling != Pooling::mean;
    const Step step{has_exact_squares ? Optimizer::rowwise_adagrad : Optimizer::sgd, 0.3F, 0, seed};
    const auto backend = host_backend(expected.features);
    backend->update(expected.job, step, nullptr, nullptr);

    const int count = actual.job.index_count;
    const int widest = widest_of(actual);
    std::vector<std::uint64_t> keys(count);
    std::vector<Term> terms(count);
    std::vector<float> pieces(possible_cuts(actual.job) * widest, NAN);
    const int log_lanes = log_lanes_for(widest, Warp::width);
    const int terms_a_wave = Warp::width >> seed % (log_lanes + 1);
    const UpdateParams params{actual.job,    step,   keys.data(), terms.data(),
                              pieces.data(), widest, log_lanes,   terms_a_wave};
    run_threads(count, params, list_terms<Warp>);
    std::multimap<std::uint64_t, std::pair<std::uint64_t, Term>> sorted;
    for (int i = 0; i < count; ++i) sorted.emplace(Key::row(keys[i]), std::pair(keys[i], terms[i]));
    for (int i = 0; const auto& [row, entry] : sorted) std::tie(keys[i], terms[i]) = entry, ++i;
    run_threads(possible_cuts(actual.job) << params.log_lanes, params, add_pieces<Warp>);
    run_threads(ceil_div(count, terms_a_wave) * Warp::width, params, update_rows<Warp>);
    expect_same(actual, expected, *backend);
  }
}

TEST(EmbeddingKernels, NoWeightGetsAnothersGradient) {
  for (unsigned seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    const Scene scene(seed, false);
    const int count = scene.job.index_count;
    std::vector<float> actual(count, NAN), expected(count);
    const auto backend = host_backend(scene.features);
    backend->weights_gradient(scene.job, vector_of(expected.data(), f32, count), nullptr);
    const WeightsParams params{scene.job, actual.data(), 1,
                               log_lanes_for(widest_of(scene), Warp::width)};
    run_threads(count << params.log_lanes, params, differentiate_weights<Warp>);
    EXPECT_EQ(actual, expected);
    expect_same(scene, scene, *backend);
  }
}

int bags_for(int dim, int samples, int length) {
  const std::vector<Feature> features(32, {Rows({.rows = 1000, .dim = dim})});
  const Job job =
      job_of({{.size = std::int64_t{32} * samples * length}, {.size = 32 * samples + 1}},
             features.size(), Pooling::sum);
  return bags_per_wave(Slicing(features, 32), job, sm_count);
}

TEST(EmbeddingPlan, NarrowRowsAndShortBagsDoNotLeaveAWaveIdle) {
  EXPECT_EQ(bags_for(128, 2048, 20), 1);
  EXPECT_EQ(bags_for(32, 2048, 20), 4);
  EXPECT_EQ(bags_for(128, 2048, 1), 16);
  EXPECT_EQ(bags_for(1, 65536, 1), 32);
}

TEST(EmbeddingPlan, AFewLongBagsDoNotLeaveTheGpuIdle) { EXPECT_EQ(bags_for(8, 16, 1000), 1); }

TEST(EmbeddingPlan, NoLaunchReachesTwoToThe32Threads) {
  const std::vector<Feature> features(3, {Rows({.rows = 1, .dim = 1})});
  const Slicing slicing(features, 64);
  LookupParams params{{.matrix = {.rows = 700'000'000}}};
  int covered = 0;
  while (params.advance(slicing, sm_count)) {
    EXPECT_LT(std::int64_t{params.waves} * 64, std::int64_t{1} << 32);
    EXPECT_EQ(params.first_row, covered);
    covered += params.row_count;
  }
  EXPECT_EQ(covered, 700'000'000);
}

}  // namespace
}  // namespace tilewright::embedding
