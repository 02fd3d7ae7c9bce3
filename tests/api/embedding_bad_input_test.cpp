// Bad arguments to embeddings get an error that names the cause, and nothing is written.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "support/embedding_trial.hpp"
#include "support/fixtures.hpp"
#include "support/interference.hpp"
#include "support/quantising.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

constexpr std::int64_t two_to(int power) { return std::int64_t{1} << power; }

const void* past(const void* data, int bytes) {
  return static_cast<const std::byte*>(data) + bytes;
}

/// Those of every call on two f32 tables of 23x8, with 58 indices and 5 samples, at hand to spoil.
struct Arguments {
  explicit Arguments(const EmbeddingTrial& trial)
      : tables(trial.tables()),
        indices(trial.bags().indices),
        offsets(trial.bags().offsets),
        weights(as_vector(trial.weights().view())),
        output(trial.output().view()),
        gradient(trial.gradient().view()),
        result(as_vector(trial.weights_gradient().view())),
        step{.optimizer = Optimizer::rowwise_adagrad,
             .workspace = trial.workspace(),
             .stream = trial.stream} {}

  [[nodiscard]] EmbeddingTables library() const {
    return EmbeddingTables(tables, {feature_table, pooling});
  }
  [[nodiscard]] embedding::Bags bags() const {
    return {indices,
            offsets,
            has_weights ? std::optional(weights) : std::nullopt,
            include_last_offset,
            false,
            count,
            argmax};
  }

  std::vector<Table> tables;
  std::vector<int> feature_table;
  Pooling pooling = Pooling::sum;
  embedding::Integers indices, offsets;
  Vector weights;
  bool has_weights = true;
  bool include_last_offset = true;
  std::optional<std::int64_t> count;
  std::span<std::int32_t> argmax;
  Matrix output, gradient;
  Vector result;
  std::string kernel;
  embedding::UpdateOptions step;
  std::vector<embedding::Trained> trained;
};

void construct(const Arguments& x) { std::ignore = x.library(); }
void explain(const Arguments& x) { std::ignore = x.library().explain(x.bags()); }
void measure(const Arguments& x) { std::ignore = x.library().workspace_bytes(x.bags()); }
void look_up(const Arguments& x) {
  x.library().lookup(x.bags(), x.output, {x.kernel, x.step.stream});
}
void update(const Arguments& x) {
  embedding::UpdateOptions options = x.step;
  options.tables = x.trained;
  x.library().update(x.bags(), x.gradient, options);
}
void differentiate(const Arguments& x) {
  x.library().weights_gradient(x.bags(), x.gradient, x.result, x.step.stream);
}

class BadEmbeddingTest : public OnEachBackEnd {
 protected:
  static EmbeddingTrial valid() { return {{.weights = contiguous}, device()}; }
  static Device other_device() { return device() == host ? any_gpu : host; }

  static testing::AssertionResult refuses(void (*call)(const Arguments&), std::string_view cause,
                                          const std::function<void(Arguments&)>& spoil) {
    const EmbeddingTrial trial = valid();
    Arguments x(trial);
    spoil(x);
    const testing::AssertionResult result = throws(cause, [&] { call(x); });
    const std::string changes = trial.changes();
    if (!result || changes.empty()) return result;
    return testing::AssertionFailure() << "The call was refused, but wrote to " << changes;
  }
};

TILEWRIGHT_SUITE(EmbeddingBadInput, BadEmbeddingTest, back_ends());

// `spoil` is an expression in `x`, the arguments.
#define EXPECT_REFUSED(call, spoil, cause) \
  EXPECT_TRUE(refuses(call, cause, [&](Arguments& x) { spoil; }))

TEST_P(EmbeddingBadInput, TheArgumentsAreValidUntilSpoilt) {
  const EmbeddingTrial trial = valid();
  for (const auto call : {construct, explain, measure, look_up, differentiate, update}) {
    EXPECT_NO_THROW(call(Arguments(trial)));
  }
  EXPECT_NE(trial.changes(), "");
}

TEST_P(EmbeddingBadInput, ATablesFormatOrSize) {
  EXPECT_REFUSED(construct, x.tables[1].format = Format{7}, "table 1 has an unknown format");
  for (const std::int64_t dim : {std::int64_t{0}, -two_to(3), two_to(28) + 1, two_to(32) + 8}) {
    const std::string rule =
        " has a dim of " + std::to_string(dim) + ", but it must be from 1 to 2^28";
    EXPECT_REFUSED(construct, x.tables[1].dim = dim, "table 1" + rule);
    EXPECT_TRUE(throws("the table" + rule, [&] { std::ignore = row_bytes(Format::f16, dim); }));
  }
  EXPECT_TRUE(throws("unknown format", [] { std::ignore = row_bytes(Format{7}, 8); }));
  for (const std::int64_t rows : {-two_to(0), two_to(32)}) {
    EXPECT_REFUSED(
        construct, x.tables[0].rows = rows,
        "table 0 has " + std::to_string(rows) + " rows, but must have from 0 to 2^32 - 1");
  }
}

TEST_P(EmbeddingBadInput, APaddingIndexOutsideItsTable) {
  for (const int index : {-1, 23}) {
    EXPECT_REFUSED(construct, x.tables[1].padding_index = index,
                   "table 1 has a padding index of " + std::to_string(index) +
                       ", but it must be one of its 23 rows");
  }
}

TEST_P(EmbeddingBadInput, TheArgumentsOfMaxPooling) {
  const auto use_max = [](Arguments& x, const void* argmax, std::size_t size) {
    x.pooling = Pooling::max;
    x.has_weights = false;
    x.argmax = {static_cast<std::int32_t*>(const_cast<void*>(argmax)), size};
  };
  EXPECT_REFUSED(look_up, x.pooling = Pooling::max, "max pooling takes no weights");
  EXPECT_REFUSED(differentiate, use_max(x, x.output.data, 80), "max pooling takes no weights");
  EXPECT_REFUSED(update, use_max(x, nullptr, 0), "needs the bags' argmax");
  EXPECT_REFUSED(look_up, use_max(x, x.gradient.data, 79),
                 "argmax must have a value for each of the 80 elements of the output, not 79");
  EXPECT_REFUSED(look_up, use_max(x, x.output.data, 80), "argmax overlaps the output");
  EXPECT_REFUSED(look_up, (use_max(x, x.gradient.data, 80), x.pooling = Pooling::sum),
                 "argmax is only for max pooling");
}

TEST_P(EmbeddingBadInput, TheTablesAndTheStateOfAnUpdate) {
  const auto list = [](Arguments& x, int table, std::size_t moments) {
    x.trained.push_back({table, {x.tables[0].moments, moments}});
  };
  EXPECT_REFUSED(update, list(x, 2, 23), "the options name table 2, but there are 2 tables");
  EXPECT_REFUSED(update, (list(x, 0, 23), list(x, 0, 23)), "the options name table 0 twice");
  EXPECT_REFUSED(update, list(x, 0, 22), "table 0 has 22 moments, but rowwise_adagrad needs 23");
  EXPECT_REFUSED(update, (list(x, 0, 23), x.tables[1].data = x.tables[0].data),
                 "table 0 overlaps table 1");
  EXPECT_REFUSED(update, x.step.optimizer = Optimizer::adam,
                 "table 0 has no step count, which adam needs");
  EXPECT_REFUSED(update, x.step.beta2 = 1, "beta2 is 1, but it must be at least 0 and below 1");
  EXPECT_REFUSED(update, x.step.device_lr = x.tables[1].moments,
                 "table 1's moments overlaps device_lr");
  if (device() == host) return;
  const float on_host = 0;
  EXPECT_REFUSED(update, x.step.found_inf = &on_host,
                 "found_inf is a view of GPU memory, but points to host memory");
}

TEST_P(EmbeddingBadInput, ATablesStride) {
  for (const std::int64_t stride : std::array<std::int64_t, 4>{28, 34, -32, two_to(32) + 32}) {
    EXPECT_REFUSED(construct, x.tables[1].row_stride_bytes = stride,
                   "table 1 has a row stride of " + std::to_string(stride) +
                       " bytes, but it must be a multiple of 4 from 32 to 2^32 - 1");
  }
  const auto vast = [](Table& table) { table.rows = table.row_stride_bytes = two_to(31); };
  EXPECT_REFUSED(construct, vast(x.tables[1]), "too large for any memory");
}

TEST_P(EmbeddingBadInput, ATablesPointers) {
  EXPECT_REFUSED(construct, x.tables[1].data = nullptr,
                 "table 1 has rows, but its pointer is null");
  EXPECT_REFUSED(construct, x.tables[1].data = past(x.tables[1].data, 2),
                 "the pointer of table 1 is not aligned to the 4 bytes");
  const auto shift = [](float*& moments) {
    moments = static_cast<float*>(const_cast<void*>(past(moments, 2)));
  };
  EXPECT_REFUSED(construct, shift(x.tables[0].moments),
                 "the pointer of table 0's moments is not aligned to the 4 bytes");
}

TEST_P(EmbeddingBadInput, TheFeatures) {
  EXPECT_REFUSED(construct, x.tables.clear(), "there are no tables");
  EXPECT_REFUSED(construct, x.pooling = Pooling{4}, "unknown pooling");
  EXPECT_REFUSED(construct, x.feature_table.assign({0, 2}),
                 "feature_table[1] is 2, but there are 2 tables");
  EXPECT_REFUSED(construct, x.feature_table.assign({-1, 0}),
                 "feature_table[0] is -1, but there are 2 tables");
  EXPECT_REFUSED(construct, x.feature_table.resize(two_to(20) + 1),
                 "there are 1048577 features, but the limit is 2^20");
  EXPECT_REFUSED(construct, x.tables.assign(8, {.dim = two_to(28), .device = device()}),
                 "the features' dims add up to over 2^31 - 1");
  EXPECT_REFUSED(
      construct, (x.pooling = Pooling::none, x.tables[1].dim = 4),
      "without pooling the features must have one dim, but table 0 has 8 and table 1 has 4");
}

TEST_P(EmbeddingBadInput, TheSizesOfIndicesOrOffsets) {
  for (const auto call : {explain, measure, look_up, differentiate, update}) {
    EXPECT_REFUSED(call, x.indices.bits = 16, "indices have 16 bits, but must have 32 or 64");
    EXPECT_REFUSED(call, x.offsets.bits = 0, "offsets have 0 bits, but must have 32 or 64");
    EXPECT_REFUSED(call, x.indices.size = -1, "there are -1 indices, but a call takes from 0");
    EXPECT_REFUSED(call, x.indices.size = two_to(31), "there are 2147483648 indices");
    EXPECT_REFUSED(call, x.offsets.size += two_to(32), "there are 4294967307 offsets");
    EXPECT_REFUSED(call, x.offsets.size = 10,
                   "there are 10 offsets, but 2 features and B samples need 2 * B + 1");
    EXPECT_REFUSED(call, (x.offsets.size = 0, x.tables.pop_back()), "there are 0 offsets");
    EXPECT_REFUSED(call, x.include_last_offset = false,
                   "there are 11 offsets, but 2 features and B samples need 2 * B, as "
                   "include_last_offset is off");
    EXPECT_REFUSED(call, x.offsets.size = 1,
                   "turn off include_last_offset if they are a bag, or set padded");
    EXPECT_REFUSED(call, x.count = 2, "the bags have both a count and offsets");
    EXPECT_REFUSED(call, (x.offsets = {}, x.count = 29), "the count of bags is 29, but 2 features");
    EXPECT_REFUSED(call, (x.offsets = {}, x.count = -2), "the count of bags is -2");
    EXPECT_REFUSED(call, (x.offsets = {}, x.count = 10),
                   "58 indices are not 10 bags of one length");
    EXPECT_REFUSED(call, (x.offsets = {}, x.count = 0), "58 indices are not 0 bags of one length");
  }
}

TEST_P(EmbeddingBadInput, TheMemoryOfTheBags) {
  for (const auto call : {look_up, differentiate, update}) {
    EXPECT_REFUSED(call, x.indices.data = nullptr,
                   "indices have a size, but their pointer is null");
    EXPECT_REFUSED(call, x.offsets.data = nullptr,
                   "offsets have a size, but their pointer is null");
    EXPECT_REFUSED(call, x.indices.data = past(x.indices.data, 2),
                   "the pointer of indices is not aligned to the 4 bytes");
    EXPECT_REFUSED(call, x.offsets.bits = 64,
                   "the pointer of offsets is not aligned to the 8 bytes");
    EXPECT_REFUSED(call, x.weights.dtype = e4m3,
                   "weights is e4m3, but it must be f32, f16 or bf16");
    EXPECT_REFUSED(call, x.indices.stride = -two_to(60), "too large for any memory");
    EXPECT_REFUSED(call, x.weights.size = 57,
                   "weights must have a value for each of the 58 indices, not 57");
    EXPECT_REFUSED(call, x.weights.data = nullptr, "weights is 1x58, but its pointer is null");
    EXPECT_REFUSED(call, x.weights.data = past(x.weights.data, 1),
                   "pointer is not aligned to the 4 bytes");
  }
}

TEST_P(EmbeddingBadInput, TheOutputOrTheGradient) {
  for (const auto call : {look_up, differentiate, update}) {
    const std::string name = call == look_up ? "the output" : "the gradient";
    const auto matrix = call == look_up ? &Arguments::output : &Arguments::gradient;
    EXPECT_REFUSED(call, (x.*matrix).dtype = e4m3,
                   name + " is e4m3, but it must be f32, f16 or bf16");
    EXPECT_REFUSED(call, (x.*matrix).dtype = DType{99}, name + " has an unknown type");
    EXPECT_REFUSED(call, (x.*matrix).rows = -5, name + " is -5x16: a size cannot be negative");
    EXPECT_REFUSED(call, (x.*matrix).row_stride = two_to(62), "too large for any memory");
    EXPECT_REFUSED(call, (x.*matrix).batch = 2,
                   name + " is a batch of 2 of 5x16, but it must be one");
    EXPECT_REFUSED(call, (x.*matrix).data = nullptr, name + " is 5x16, but its pointer is null");
    EXPECT_REFUSED(call, (x.*matrix).data = past((x.*matrix).data, 2),
                   name + "'s pointer is not aligned");
    EXPECT_REFUSED(call, (x.*matrix).rows = 4,
                   name + " is 4x16, but it must be 5x16, with a row for each sample");
    EXPECT_REFUSED(call, (x.*matrix).cols = 8, name + " is 5x8, but it must be 5x16");
    EXPECT_REFUSED(call, x.pooling = Pooling::none,
                   name + " is 5x16, but it must be 58x8, with a row for each index");
  }
}

TEST_P(EmbeddingBadInput, TheResultOfTheWeightsGradient) {
  EXPECT_REFUSED(differentiate, x.result.dtype = e4m3,
                 "the result is e4m3, but it must be f32, f16 or bf16");
  EXPECT_REFUSED(differentiate, x.result.size = 59,
                 "the result must have a value for each of the 58 indices, not 59");
  EXPECT_REFUSED(differentiate, x.result.data = nullptr,
                 "the result is 1x58, but its pointer is null");
  EXPECT_REFUSED(differentiate, x.result.stride = 0, "the result overlaps itself");
  EXPECT_REFUSED(differentiate, x.result = x.weights, "the result overlaps weights");
  EXPECT_REFUSED(differentiate, x.result.data = x.gradient.data,
                 "the result overlaps the gradient");
  EXPECT_REFUSED(differentiate, x.result.data = x.tables[1].data, "the result overlaps table 1");
}

TEST_P(EmbeddingBadInput, AnOutputThatOverlaps) {
  EXPECT_REFUSED(look_up, x.output.row_stride = 15, "the output overlaps itself");
  EXPECT_REFUSED(look_up, x.output.data = past(x.indices.data, 57 * 4),
                 "the output overlaps indices");
  EXPECT_REFUSED(look_up, x.output.data = x.offsets.data, "the output overlaps offsets");
  EXPECT_REFUSED(look_up, x.output.data = x.weights.data, "the output overlaps weights");
  EXPECT_REFUSED(look_up, x.output.data = past(x.tables[1].data, 23 * 32 - 4),
                 "the output overlaps table 1");
  EXPECT_REFUSED(look_up, x.output.data = x.tables[0].moments,
                 "the output overlaps table 0's moments");
}

TEST_P(EmbeddingBadInput, AKernelThatIsNoCandidate) {
  EXPECT_REFUSED(look_up, x.kernel = "lookup_b3_s1",
                 "kernel \"lookup_b3_s1\" cannot run this lookup");
}

TEST_P(EmbeddingBadInput, TheOptimizersSettings) {
  EXPECT_REFUSED(update, x.step.optimizer = Optimizer{3}, "unknown optimizer");
  EXPECT_REFUSED(update, x.step.lr = NAN, "lr is nan, but it must be finite");
  EXPECT_REFUSED(update, x.step.lr = INFINITY, "lr is inf, but it must be finite");
  EXPECT_REFUSED(update, x.step.eps = NAN, "eps is nan, but it must be finite and not negative");
  EXPECT_REFUSED(update, x.step.eps = -1, "eps is -1, but it must be finite and not negative");
}

TEST_P(EmbeddingBadInput, TablesThatCannotBeUpdated) {
  EXPECT_REFUSED(update, x.tables[1].format = Format::torch_int8,
                 "table 1 is quantised, and so cannot be updated");
  EXPECT_REFUSED(update, x.tables[1].moments = nullptr,
                 "table 1 has no moments, which rowwise_adagrad needs");
  EXPECT_REFUSED(update, x.tables[1].data = past(x.tables[0].data, 22 * 32),
                 "table 0 overlaps table 1, so they cannot be updated");
  EXPECT_REFUSED(update, x.tables[1].moments = x.tables[0].moments,
                 "table 0's moments overlaps table 1's moments");
  EXPECT_REFUSED(update, x.gradient.data = x.tables[1].data, "table 1 overlaps the gradient");
  EXPECT_REFUSED(update, x.indices.data = x.tables[0].moments,
                 "table 0's moments overlaps indices");
}

TEST_P(EmbeddingBadInput, TablesThatInterleaveAreNotTakenToOverlap) {
  EmbeddingTrial trial({.tables = {{.dim = 16}}, .offsets = {0, 2, 3}, .indices = {4, 22, 4}},
                       device());
  const EmbeddingTrial halves({.offsets = {0, 2, 3, 5, 6}, .indices = {4, 22, 4, 4, 22, 4}},
                              device());
  const Table left{trial.table(0).view().data, Format::f32, 23, 8, 64, device()};
  std::array tables{left, left};
  tables[1].data = past(left.data, 32);
  const EmbeddingTables library(tables);
  library.update(halves.bags(), trial.gradient().view(), {.lr = sgd.lr, .stream = trial.stream});
  EXPECT_TRUE(trial.check_update_with(sgd));
}

TEST_P(EmbeddingBadInput, TheWorkspace) {
  const auto at = [](const void* data) {
    return std::span(static_cast<std::byte*>(const_cast<void*>(data)), 64);
  };
  EXPECT_REFUSED(update, x.step.workspace = at(nullptr),
                 "the workspace has a size, but its pointer is null");
  EXPECT_REFUSED(update, x.step.workspace = at(past(x.output.data, 8)),
                 "the workspace must be aligned to 16 bytes");
  EXPECT_REFUSED(update, x.step.workspace = at(x.gradient.data),
                 "the workspace overlaps the gradient");
  EXPECT_REFUSED(update, x.step.workspace = at(x.tables[1].data), "the workspace overlaps table 1");
  if (device() == host) return;  // It needs none.
  EXPECT_REFUSED(update, x.step.workspace = x.step.workspace.first(x.step.workspace.size() - 1),
                 "the workspace is too small");
  const Memory on_host(host, 1 << 20);
  EXPECT_REFUSED(update, x.step.workspace = on_host.bytes(), "the workspace must be memory of GPU");
}

TEST_P(EmbeddingBadInput, OperandsOnDifferentDevices) {
  const std::string is_elsewhere = device() == host ? " is on a GPU" : " is on the host";
  EXPECT_REFUSED(construct, x.tables[1].device = other_device(), "but table 1" + is_elsewhere);
  for (const auto call : {look_up, differentiate, update}) {
    EXPECT_REFUSED(call, x.indices.device = other_device(), "but indices" + is_elsewhere);
    EXPECT_REFUSED(call, x.offsets.device = other_device(), "but offsets" + is_elsewhere);
    EXPECT_REFUSED(call, x.weights.device = other_device(), "but weights" + is_elsewhere);
  }
  EXPECT_REFUSED(look_up, x.output.device = other_device(), "but the output" + is_elsewhere);
  EXPECT_REFUSED(update, x.gradient.device = other_device(), "but the gradient" + is_elsewhere);
  EXPECT_REFUSED(differentiate, x.result.device = other_device(), "but the result" + is_elsewhere);
}

TEST_P(EmbeddingBadInput, TheArgumentsOfQuantize) {
  const Quantising call({Format::torch_int8, 8, 3}, device());
  const auto is_refused = [&](std::string_view cause,
                              const std::function<void(Matrix&, Table&)>& spoil) {
    Matrix values = call.values.view();
    Table table = call.table;
    spoil(values, table);
    return throws(cause, [&] { embedding::quantize(values, table, call.stream); });
  };
  EXPECT_TRUE(is_refused("values is e4m3", [](Matrix& values, Table&) { values.dtype = e4m3; }));
  EXPECT_TRUE(is_refused("values is 3x8, but its pointer is null",
                         [](Matrix& values, Table&) { values.data = nullptr; }));
  EXPECT_TRUE(is_refused("values is 2x8, but the table is 3x8",
                         [](Matrix& values, Table&) { values.rows = 2; }));
  EXPECT_TRUE(is_refused("values is 3x8, but the table is 3x7",
                         [](Matrix&, Table& table) { table.dim = 7; }));
  EXPECT_TRUE(is_refused("the table's format must be quantised",
                         [](Matrix&, Table& table) { table.format = Format::f16; }));
  EXPECT_TRUE(is_refused("the table has a row stride of 15 bytes",
                         [](Matrix&, Table& table) { table.row_stride_bytes = 15; }));
  EXPECT_TRUE(is_refused("the table overlaps values",
                         [](Matrix& values, Table& table) { table.data = values.data; }));
  EXPECT_TRUE(is_refused("devices do not match: values is on",
                         [](Matrix&, Table& table) { table.device = other_device(); }));
  EXPECT_EQ(call.values.changes() + call.bytes.changes(), "");
}

TILEWRIGHT_SUITE(EmbeddingBadInputForAGpu, BadEmbeddingTest, testing::Values("gpu"));

TEST_P(EmbeddingBadInputForAGpu, HostMemoryThatIsNotMarkedAsSuch) {
  const Memory memory(host, 1024);
  const std::string rule = " is a view of GPU memory, but points to host memory";
  EXPECT_REFUSED(construct, x.tables[1].data = memory.data(), "table 1" + rule);
  EXPECT_REFUSED(construct, x.tables[1].moments = reinterpret_cast<float*>(memory.data()),
                 "table 1's moments" + rule);
  EXPECT_REFUSED(look_up, x.offsets.data = memory.data(), "offsets" + rule);
  EXPECT_REFUSED(look_up, x.output.data = memory.data(), "the output" + rule);
  EXPECT_REFUSED(update, x.gradient.data = memory.data(), "the gradient" + rule);
}

TEST_P(EmbeddingBadInputForAGpu, AGpuThatIsNotThere) {
  EXPECT_REFUSED(construct, x.tables.assign(1, {.dim = 8, .device = gpu(999)}),
                 "there is no GPU 999");
  EXPECT_REFUSED(look_up, x.indices.device = gpu(999), "but indices is on GPU 999");
}

TEST_P(EmbeddingBadInputForAGpu, ACheckInACaptureWhichItDoesNotBreak) {
  const EmbeddingTrial trial = valid();
  const Graph graph([&] {
    EXPECT_TRUE(throws("a graph cannot capture it", [&] { trial.library().check(trial.stream); }));
    hold_stream();
  });
  graph.replay();
  EXPECT_EQ(trial.report(), "");
}

}  // namespace
}  // namespace tilewright::test
