// Bad input gets an error that names the cause, and nothing is written.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "support/child.hpp"
#include "support/elements.hpp"
#include "support/fixtures.hpp"
#include "support/throws.hpp"

namespace tilewright::test {
namespace {

/// Expects the error from `call`, a spoilt copy of `trial`, which was made from `product`.
testing::AssertionResult is_refused(std::string_view cause, const Call& call, const Trial& trial,
                                    const Product& product) {
  testing::AssertionResult result = throws(cause, [&] { call.launch(); });
  if (!result) return result;
  const Trial before(product, trial.d.device);
  const std::string changes = trial.output().written() + differing_bits(trial.a, before.a) +
                              differing_bits(trial.stored_b(), before.stored_b()) +
                              differing_bits(trial.c(), before.c()) +
                              differing_bits(trial.bias(), before.bias());
  if (changes.empty()) return result;
  return testing::AssertionFailure() << "The call was refused, but wrote " << changes;
}

constexpr Product valid{
    .m = 8, .n = 24, .k = 1024, .batch = 2, .epilogue = {.beta = 1, .c = by_rows, .bias = by_rows}};

/// A valid call's arguments, with C and the bias at hand to spoil.
struct Arguments {
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix d;
  Vector bias;
  Options options;
  Matrix packed;
};

class BadInputTest : public OnEachBackEnd {
 protected:
  static testing::AssertionResult refuses(std::string_view cause,
                                          const std::function<void(Arguments&)>& spoil) {
    const Trial trial(as_tested(valid), device());
    const Vector bias = trial.options.bias.value_or(Vector{});
    Arguments x{trial.a, trial.b, trial.c(), trial.d, bias, trial.options, trial.packed};
    spoil(x);
    if (x.options.c) x.options.c = x.c;
    x.options.bias = x.bias;
    return is_refused(cause, {x.a, x.b, x.d, x.options, is_sparse(), x.packed}, trial,
                      as_tested(valid));
  }
};

TILEWRIGHT_SUITE(BadInput, BadInputTest, back_ends());
TILEWRIGHT_SUITE(BadSparseInput, BadInputTest, sparse_back_ends());
TILEWRIGHT_SUITE(BadOptions, BadInputTest, dense_and_sparse_back_ends());

std::byte* bytes_at(const void* data, int offset) {
  return static_cast<std::byte*>(const_cast<void*>(data)) + offset;
}

TEST_P(BadInput, MismatchedSizes) {
  EXPECT_TRUE(refuses("a has K = 1023, but b has K = 1024", [](auto& x) { x.a.cols = 1023; }));
  EXPECT_TRUE(refuses("is 7x24, but the product is 8x24", [](auto& x) { x.d.rows = 7; }));
  EXPECT_TRUE(refuses("is 8x24, but the product is 8x23", [](auto& x) { x.b.cols = 23; }));
  EXPECT_TRUE(refuses("c is 4x24, which does not broadcast", [](auto& x) { x.c.rows = 4; }));
  EXPECT_TRUE(refuses("c is 8x0, which does not broadcast", [](auto& x) { x.c.cols = 0; }));
  EXPECT_TRUE(refuses("bias has 8 values", [](auto& x) { x.bias.size = 8; }));
  EXPECT_TRUE(refuses("bias has 1 value", [](auto& x) { x.bias.size = 1; }));
}

TEST_P(BadInput, MismatchedBatches) {
  EXPECT_TRUE(refuses("batch sizes do not match: a has 3", [](auto& x) { x.a.batch = 3; }));
  EXPECT_TRUE(refuses("batch sizes do not match: b has 0", [](auto& x) { x.b.batch = 0; }));
  EXPECT_TRUE(refuses("batch sizes do not match: c has 4", [](auto& x) { x.c.batch = 4; }));
  EXPECT_TRUE(refuses("batch sizes do not match: a has 2", [](auto& x) { x.d.batch = 1; }));
}

TEST_P(BadInput, MismatchedTypes) {
  EXPECT_TRUE(refuses("a is f16, but b is bf16", [](auto& x) { x.b.dtype = bf16; }));
  EXPECT_TRUE(refuses("a is f32, but b is f16", [](auto& x) { x.a.dtype = f32; }));
  EXPECT_TRUE(refuses("is bf16, but with f16 inputs", [](auto& x) { x.d.dtype = bf16; }));
  EXPECT_TRUE(refuses("c is bf16", [](auto& x) { x.c.dtype = bf16; }));
  EXPECT_TRUE(refuses("bias is bf16", [](auto& x) { x.bias.dtype = bf16; }));
  EXPECT_TRUE(refuses("unknown type", [](auto& x) { x.a.dtype = x.b.dtype = DType{99}; }));
}

TEST_P(BadInput, MismatchedDevices) {
  const Device other = device() == host ? any_gpu : host;
  const char* cause = "devices do not match";
  EXPECT_TRUE(refuses(cause, [&](auto& x) { x.a.device = other; }));
  EXPECT_TRUE(refuses(cause, [&](auto& x) { x.b.device = other; }));
  EXPECT_TRUE(refuses(cause, [&](auto& x) { x.c.device = other; }));
  EXPECT_TRUE(refuses(cause, [&](auto& x) { x.d.device = other; }));
  EXPECT_TRUE(refuses(cause, [&](auto& x) { x.bias.device = other; }));
}

TEST_P(BadInput, NullPointers) {
  const char* cause = "pointer is null";
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.a.data = nullptr; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.b.data = nullptr; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.c.data = nullptr; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.data = nullptr; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.bias.data = nullptr; }));
}

TEST_P(BadInput, PointersIntoTheMiddleOfAnElement) {
  const auto shift = [](auto& view) { view.data = bytes_at(view.data, 1); };
  EXPECT_TRUE(refuses("a's pointer is not aligned", [&](auto& x) { shift(x.a); }));
  EXPECT_TRUE(refuses("b's pointer is not aligned", [&](auto& x) { shift(x.b); }));
  EXPECT_TRUE(refuses("c's pointer is not aligned", [&](auto& x) { shift(x.c); }));
  EXPECT_TRUE(refuses("bias's pointer is not aligned", [&](auto& x) { shift(x.bias); }));
  EXPECT_TRUE(refuses("pointer is not aligned", [&](auto& x) { shift(x.d); }));
}

TEST_P(BadInput, NegativeSizes) {
  const char* cause = "cannot be negative";
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.a.cols = x.b.rows = -1; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.a.rows = x.c.rows = x.d.rows = -8; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.batch = -2; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.bias.size = -24; }));
}

TEST_P(BadInput, SizesAndStridesPastAnyMemory) {
  using Int64 = std::numeric_limits<std::int64_t>;
  const char* cause = "too large";
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.a.cols = x.b.rows = Int64::max(); }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.a.row_stride = Int64::max(); }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.batch_stride = Int64::min(); }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.bias.stride = Int64::min(); }));
  // 2^32 rows of 2^32 elements is 0 in 64 bits.
  EXPECT_TRUE(refuses(cause, [](auto& x) {
    x.a.rows = x.a.cols = x.a.row_stride = x.b.rows = x.c.rows = x.d.rows = 1L << 32;
  }));
}

TEST_P(BadInput, AnOutputThatOverlapsItself) {
  const char* cause = "overlaps itself";
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.row_stride = 0; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.col_stride = 0; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.batch_stride = 0; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.row_stride = 23; }));
  EXPECT_TRUE(refuses(cause, [](auto& x) { x.d.batch_stride = (8 * 24) - 1; }));
}

TEST_P(BadInput, AnOutputThatOverlapsAnInput) {
  EXPECT_TRUE(refuses("overlaps a", [](auto& x) { x.d.data = x.a.data; }));
  EXPECT_TRUE(refuses("overlaps b", [](auto& x) {  // In one element alone.
    x.d.data = block(member(x.b, 1), 1023, 23, 1, 1).data;
  }));
  EXPECT_TRUE(refuses("overlaps bias", [](auto& x) { x.bias.data = member(x.d, 1).data; }));
  EXPECT_TRUE(refuses("overlaps c", [](auto& x) { x.c.data = bytes_at(x.d.data, 2); }));
  EXPECT_TRUE(refuses("overlaps c", [](auto& x) { x.c = block(x.d, 0, 0, 1, 24); }));
  EXPECT_TRUE(refuses("overlaps c", [](auto& x) { x.c = member(x.d, 0); }));
}

TEST_P(BadInput, AWorkspaceThatCannotBeUsed) {
  const Operand scratch(device(), f32, {.cols = 1 << 20});
  EXPECT_TRUE(refuses("workspace overlaps b", [](auto& x) {
    x.options.workspace = {bytes_at(x.b.data, 0), 2 * 24 * 1024};
  }));
  EXPECT_TRUE(refuses("workspace must be aligned",
                      [&](auto& x) { x.options.workspace = scratch.bytes().subspan(4); }));
  EXPECT_EQ(scratch.written(), "");
}

TEST_P(BadOptions, OptionsThatCannotBeObeyed) {
  EXPECT_TRUE(refuses("there is no c", [](auto& x) { x.options.c.reset(); }));
  EXPECT_TRUE(refuses("accumulate is e4m3", [](auto& x) { x.options.hints.accumulate = e4m3; }));
  EXPECT_TRUE(refuses("accumulate is bf16", [](auto& x) { x.options.hints.accumulate = bf16; }));
  EXPECT_TRUE(refuses("unknown activation: use none, relu",
                      [](auto& x) { x.options.activation = Activation{99}; }));
  EXPECT_TRUE(refuses("no_such_kernel", [](auto& x) { x.options.kernel = "no_such_kernel"; }));
}

TEST_P(BadOptions, F16AccumulationOfAnotherType) {
  for (const DType dtype : {bf16, f32, e4m3}) {
    if (is_sparse() && dtype == f32) continue;
    Product product = as_tested(valid);
    product.dtype = dtype;
    product.hints.accumulate = f16;
    const Trial trial(product, device());
    EXPECT_TRUE(is_refused("only f16 inputs can accumulate in f16", trial, trial, product));
  }
}

TEST_P(BadInput, Fp8AnywhereButInBothInputs) {
  EXPECT_TRUE(refuses("a is e4m3, but b is f16", [](auto& x) { x.a.dtype = e4m3; }));
  EXPECT_TRUE(refuses("output is e4m3, but with f16 inputs", [](auto& x) { x.d.dtype = e4m3; }));
  EXPECT_TRUE(refuses("output is e4m3, but with e4m3 inputs it must be f16, bf16 or f32",
                      [](auto& x) { x.a.dtype = x.b.dtype = x.d.dtype = e4m3; }));
  EXPECT_TRUE(refuses("c is e4m3", [](auto& x) { x.a.dtype = x.b.dtype = x.c.dtype = e4m3; }));
  EXPECT_TRUE(
      refuses("bias is e4m3", [](auto& x) { x.a.dtype = x.b.dtype = x.bias.dtype = e4m3; }));
}

TEST_P(BadOptions, ScalesThatCannotBeUsed) {
  const Operand scales(device(), f32, {.cols = 24});
  const auto values = [&](int count, DType dtype = f32) {
    return vector_of(scales.view().data, dtype, count).on(device());
  };
  EXPECT_TRUE(
      refuses("scale_a has 24 values, but needs one, or one for each of the output's 8 rows",
              [&](auto& x) { x.options.scale_a = values(24); }));
  EXPECT_TRUE(refuses("scale_b has 8 values, but needs one, or one for each of the output's 24 col",
                      [&](auto& x) { x.options.scale_b = values(8); }));
  for (const auto& [name, option] :
       {std::pair("scale_a", &Options::scale_a), std::pair("scale_b", &Options::scale_b)}) {
    const auto refuses_scale = [&, option = option](const std::string& cause, Vector scale) {
      return refuses(cause, [&](auto& x) { x.options.*option = scale; });
    };
    const std::string scale = name;
    EXPECT_TRUE(refuses_scale(scale + " has 0 values", values(0)));
    EXPECT_TRUE(refuses_scale(scale + " is f16, but scales must be f32", values(1, f16)));
    EXPECT_TRUE(refuses_scale(scale + " is on ", values(1).on(device() == host ? any_gpu : host)));
    EXPECT_TRUE(refuses_scale("pointer is null", vector_of(nullptr, f32, 1).on(device())));
    EXPECT_TRUE(refuses("overlaps " + scale, [&, option = option](auto& x) {
      x.options.*option = vector_of(x.d.data, f32, 1).on(device());
    }));
  }
}

// Whatever `explain` leaves out must say why it cannot run, and not fall back on another kernel.
TEST_P(BadOptions, AKernelThatIsNoCandidate) {
  for (const bool batch_invariant : {false, true}) {
    Trial trial(as_tested(valid), device());
    trial.options.hints.batch_invariant = batch_invariant;
    const std::vector<Candidate> candidates = trial.plan().candidates;
    for (const Kernel& kernel : catalog()) {
      if (std::ranges::count(candidates, kernel.name, &Candidate::kernel) > 0) continue;
      trial.options.kernel = kernel.name;
      ASSERT_TRUE(throws(kernel.name + " cannot run this product: ", [&] { trial.launch(); }));
    }
    EXPECT_EQ(trial.output().written(), "");
  }
}

TEST_P(BadInput, LinearNamesItsOwnArguments) {
  const Trial trial(valid, device());
  EXPECT_TRUE(throws("x has K = 1024, but weight has K = 24",
                     [&] { linear(trial.a, trial.b, trial.d, trial.options); }));
  EXPECT_EQ(trial.output().written(), "");
}

TEST_P(BadOptions, AKernelForTheOtherKindOfWeight) {
  Trial trial(as_tested(valid), device());
  for (const Kernel& kernel : catalog()) {
    if (is_sparse() ? kernel.takes_sparse : kernel.takes_dense) continue;
    trial.options.kernel = kernel.name;
    const char* const wanted =
        kernel.code_bits > 0 ? "takes only a weight quantised" : "takes only a packed 2:4 weight";
    ASSERT_TRUE(
        throws(is_sparse() ? "takes no packed 2:4 weight" : wanted, [&] { trial.launch(); }));
  }
  EXPECT_EQ(trial.output().written(), "");
}

// In these, B's type, sizes and device are those that the weight claims.

TEST_P(BadSparseInput, MismatchedSizes) {
  EXPECT_TRUE(refuses("x has K = 1023, but weight has K = 1024", [](auto& x) { x.a.cols = 1023; }));
  EXPECT_TRUE(refuses("x has K = 1024, but weight has K = 512", [](auto& x) { x.b.rows = 512; }));
  EXPECT_TRUE(refuses("is 8x24, but the product is 8x23", [](auto& x) { x.b.cols = 23; }));
  EXPECT_TRUE(refuses("bias has 8 values", [](auto& x) { x.bias.size = 8; }));
  EXPECT_TRUE(refuses("batch sizes do not match: x has 3", [](auto& x) { x.a.batch = 3; }));
  EXPECT_TRUE(refuses("weight is -24x1024: a size cannot be", [](auto& x) { x.b.cols = -24; }));
  EXPECT_TRUE(refuses("too large", [](auto& x) { x.b.rows = x.b.cols = 1L << 32; }));
}

TEST_P(BadSparseInput, MismatchedTypesAndDevices) {
  EXPECT_TRUE(refuses("x is f16, but weight is bf16", [](auto& x) { x.b.dtype = bf16; }));
  EXPECT_TRUE(refuses("x is f32, but weight is f16", [](auto& x) { x.a.dtype = f32; }));
  EXPECT_TRUE(refuses("is bf16, but with f16 inputs", [](auto& x) { x.d.dtype = bf16; }));
  EXPECT_TRUE(refuses("weight has an unknown type", [](auto& x) { x.b.dtype = DType{99}; }));
  EXPECT_TRUE(refuses("must be f16, bf16 or e4m3", [](auto& x) { x.a.dtype = x.b.dtype = f32; }));
  EXPECT_TRUE(refuses(", but weight is on ",
                      [](auto& x) { x.b.device = device() == host ? any_gpu : host; }));
}

TEST_P(BadSparseInput, ANullOrMisalignedWeight) {
  EXPECT_TRUE(refuses("pointer is null", [](auto& x) { x.packed.data = nullptr; }));
  for (const int offset : {1, 2, 8}) {
    EXPECT_TRUE(
        refuses("aligned to", [&](auto& x) { x.packed.data = bytes_at(x.packed.data, offset); }));
  }
}

TEST_P(BadSparseInput, AnOutputOrWorkspaceInThePackedBytes) {
  // Each shares only a few bytes with the weight: its first, or its last.
  for (const bool at_end : {false, true}) {
    const auto edge = [&](const Arguments& x) {
      return bytes_at(x.packed.data, at_end ? static_cast<int>(x.packed.cols) - 16 : 0);
    };
    EXPECT_TRUE(refuses("output overlaps weight", [&](auto& x) {
      x.d = row_major(edge(x) - (at_end ? 0 : 32), f16, 1, 24).on(device());
      x.a = member(block(x.a, 0, 0, 1, x.a.cols), 0);
      x.c = member(block(x.c, 0, 0, 1, x.c.cols), 0);
    }));
    EXPECT_TRUE(refuses("workspace overlaps weight",
                        [&](auto& x) { x.options.workspace = {edge(x), 16}; }));
  }
}

TEST_P(BadSparseInput, ExplainAndWorkspaceBytesCheckAsLinearDoes) {
  Trial trial(as_tested(valid), device());
  trial.b.rows = 512;
  EXPECT_TRUE(throws("weight has K = 512", [&] { std::ignore = trial.plan(); }));
  EXPECT_TRUE(throws("weight has K = 512", [&] { std::ignore = trial.workspace_bytes(); }));
}

using BadGpuInput = OnGpu;

TEST_F(BadGpuInput, AHostPointerInAGpuView) {
  const Trial trial(valid, any_gpu);
  const Trial on_host(valid, host);
  for (const auto operand : {&Call::a, &Call::b, &Call::d}) {
    Call call = trial.arguments();
    call.*operand = (on_host.*operand).on(any_gpu);
    EXPECT_TRUE(is_refused("host memory", call, trial, valid));
  }
  EXPECT_EQ(on_host.output().written(), "");
}

TEST_F(BadGpuInput, AWeightPackedOnTheHostAndLeftThere) {
  Product product = valid;
  product.sparsity = Sparsity::packed;
  const Trial trial(product, any_gpu);
  const Trial on_host(product, host);
  Call call = trial.arguments();
  call.packed = on_host.packed;
  EXPECT_TRUE(
      is_refused("weight is a view of GPU memory, but points to host", call, trial, product));
}

TEST_F(BadGpuInput, AGpuThatDoesNotExist) {
  const Trial trial({}, any_gpu);
  const Device missing = gpu(gpu_count());
  EXPECT_TRUE(throws("there is no GPU", [&] {
    matmul(trial.a.on(missing), trial.b.on(missing), trial.d.on(missing));
  }));
  EXPECT_TRUE(throws("devices do not match",
                     [&] { matmul(trial.a.on(gpu(0)), trial.b.on(missing), trial.d); }));
  EXPECT_EQ(trial.output().written(), "");
}

TEST_F(BadGpuInput, OperandsOnTwoGpus) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  require(cudaSetDevice(1));
  const Operand weight(any_gpu, f16, {.rows = valid.k, .cols = valid.n}, by_columns, true);
  require(cudaSetDevice(0));
  const Trial trial(valid, any_gpu);
  Call call = trial.arguments();
  call.b = weight.view();
  EXPECT_TRUE(is_refused("a is on GPU 0, but b is on GPU 1", call, trial, valid));
}

TEST_F(BadGpuInput, AWorkspaceOneByteShortOrOnTheHost) {
  Trial trial(valid, any_gpu);
  const std::vector<Candidate> candidates = trial.plan().candidates;
  const Candidate greediest = std::ranges::max(candidates, {}, &Candidate::workspace_bytes);
  ASSERT_GT(greediest.workspace_bytes, 0) << "no kernel for this GPU needs workspace";
  trial.force(greediest.kernel);
  Call call = trial.arguments();
  call.options.workspace = call.options.workspace.first(greediest.workspace_bytes - 1);
  EXPECT_TRUE(is_refused("workspace is too small", call, trial, valid));
  std::vector<std::byte> on_the_host(greediest.workspace_bytes);
  call.options.workspace = on_the_host;
  EXPECT_TRUE(is_refused("workspace must be memory of GPU", call, trial, valid));
}

TEST(BadMachine, AGpuViewWhereThereIsNoGpu) {
  in_child_process("CUDA_VISIBLE_DEVICES", "", [] {
    const Trial trial({}, host);
    const auto call = [&] {
      matmul(trial.a.on(any_gpu), trial.b.on(any_gpu), trial.d.on(any_gpu));
    };
    EXPECT_TRUE(throws("GPU", call, Error::Kind::device));
    EXPECT_EQ(trial.output().written(), "");
    EXPECT_EQ(explain({.m = 1, .n = 1, .k = 1}).kernel, "cpu");
  });
}

TEST(BadQuery, EachFieldIsChecked) {
  const auto refuses = [](std::string_view cause, const Query& query) {
    return throws(cause, [&] { std::ignore = explain(query); });
  };
  EXPECT_TRUE(refuses("h9000", {.m = 1, .n = 1, .k = 1, .device = "h9000"}));
  for (const char* layout : {"", "r", "rx", "rcr", "RC"}) {
    EXPECT_TRUE(refuses("unknown layout", {.m = 1, .n = 1, .k = 1, .layout = layout}));
  }
  EXPECT_TRUE(refuses("cannot be negative", {.m = 1, .n = -1, .k = 1}));
  EXPECT_TRUE(refuses("cannot be negative", {.m = 1, .n = 1, .k = 1, .batch = -1}));
  EXPECT_TRUE(refuses("too large", {.m = 1L << 32, .n = 1, .k = 1L << 32}));
  EXPECT_TRUE(refuses("unknown type", {.m = 1, .n = 1, .k = 1, .dtype = DType{99}}));
  EXPECT_TRUE(refuses("only f16 inputs",
                      {.m = 1, .n = 1, .k = 1, .dtype = bf16, .hints = {.accumulate = f16}}));
}

TEST(BadQuery, ForASparseWeight) {
  for (const auto& [cause, query] :
       {std::pair("must be f16, bf16 or e4m3", Query{.m = 1, .n = 1, .k = 1, .dtype = f32}),
        std::pair("cannot be negative", Query{.m = 1, .n = -1, .k = 1}),
        std::pair("cannot be negative", Query{.m = -1, .n = 1, .k = 1, .batch = -1}),
        std::pair("too large", Query{.m = 1, .n = 1L << 32, .k = 1L << 32}),
        std::pair("too large", Query{.m = 1L << 32, .n = 1, .k = 1, .batch = 1L << 32}),
        std::pair("h9000", Query{.m = 1, .n = 1, .k = 1, .device = "h9000"})}) {
    Query asked = query;
    EXPECT_TRUE(throws(cause, [&] { std::ignore = sparse::speedup(asked); }));
    asked.sparse = true;
    EXPECT_TRUE(throws(cause, [&] { std::ignore = explain(asked); }));
  }
}

}  // namespace
}  // namespace tilewright::test
