#include "support/trial.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <sstream>
#include <tuple>

#include "core/dtype.hpp"
#include "support/catalog.hpp"
#include "support/elements.hpp"
#include "support/failures.hpp"
#include "support/finish.hpp"
#include "support/gpu.hpp"
#include "support/reference.hpp"

namespace tilewright::test {
namespace {

Operand operand(const Product& product, Device device, DType dtype, std::int64_t rows,
                std::int64_t cols, const Layout& layout) {
  return {device, dtype, {product.batch, rows, cols}, layout, product.tight};
}

Layout layout_of_b(const Product& product) {
  if (product.coding) return {.shared = true, .constant = product.b.constant};
  if (!product.is_sparse()) return product.b;
  return {.order = product.b.order, .shared = true, .constant = product.b.constant};
}

/// Small integers are meant to give exact results. For an f16 sum they are thinned out, until the
/// terms of one sign come to about 1,400: every integer up to 2,048 is an f16.
Values input_values(const Product& product) {
  Values values = product.values;
  if (product.hints.accumulate == f16 && values == small_integers && product.k > 950) {
    values.density = std::sqrt(950 / static_cast<float>(product.k));
  }
  return values;
}

/// f16 accumulators need small weights, whatever K is.
RandomWeight random_weight(const Product& product, const Coding& coding) {
  Values values = input_values(product);
  if (product.hints.accumulate == f16) values.density = std::min(values.density, 0.9F);
  const DType dtype = product.seed % 4 == 1 ? f32 : product.dtype;  // It has no bearing on A's.
  return {coding, {coding.scheme, dtype, product.n, product.k}, values, product.seed};
}

DType addend_type(const Product& product) {
  if (product.epilogue.f32_addends) return f32;
  return product.dtype == e4m3 && product.seed % 2 == 1 ? f16 : default_output_of(product.dtype);
}

}  // namespace

void Call::launch() const {
  if (stored_shape) {
    linear(a, quantized_weight(), d, options);
  } else {
    is_sparse ? linear(a, weight(), d, options) : matmul(a, b, d, options);
  }
}

Explanation Call::plan() const {
  if (stored_shape) return explain(a, quantized_weight(), d, options);
  return is_sparse ? explain(a, weight(), d, options) : explain(a, b, d, options);
}

std::size_t Call::workspace_bytes() const {
  if (stored_shape) return tilewright::workspace_bytes(a, quantized_weight(), d, options);
  return is_sparse ? tilewright::workspace_bytes(a, weight(), d, options)
                   : tilewright::workspace_bytes(a, b, d, options);
}

std::string describe(const Call& call) {
  const Options& options = call.options;
  std::ostringstream text;
  text << call.d.rows << 'x' << call.d.cols << 'x' << call.a.cols << " on "
       << (options.kernel.empty() ? "the library's choice" : options.kernel) << ": alpha "
       << options.alpha << ", beta " << options.beta << ", activation "
       << static_cast<int>(options.activation) << ", workspace " << options.workspace.size()
       << (options.hints.accumulate == f16 ? ", f16 accumulators" : "")
       << (options.hints.tf32 ? ", tf32" : "")
       << (options.hints.batch_invariant ? ", batch-invariant" : "") << "\n  A " << call.a
       << "\n  B " << call.b << "\n  D " << call.d << '\n';
  if (call.is_sparse)
    text << "  B is 2:4, in " << call.packed.cols << " bytes at " << call.packed.data << '\n';
  if (call.stored_shape) {
    text << "  B is " << call.stored_shape->scheme << ", with " << call.stored_shape->filler_cols
         << " columns of filler, at " << call.packed.data
         << (options.quantize_input ? "; A is quantised too\n" : "\n");
  }
  if (options.c) text << "  C " << call.c() << '\n';
  if (options.bias) text << "  bias " << call.bias() << '\n';
  if (options.scale_a) text << "  scale_a " << call.scale_a() << '\n';
  if (options.scale_b) text << "  scale_b " << call.scale_b() << '\n';
  return text.str();
}

void await(const Call& call) {
  if (call.d.device != host) finish(call.options.stream, [&] { return describe(call); });
}

Trial::Trial(const Product& product, Device device)
    : product_(product),
      a_(operand(product, device, product.dtype, product.m, product.k, product.a)),
      b_(operand(product, device, product.coding ? f32 : product.dtype, product.k, product.n,
                 layout_of_b(product))),
      d_(operand(product, device, product.out_dtype.value_or(default_output_of(product.dtype)),
                 product.m, product.n, product.d)) {
  const Epilogue& epilogue = product.epilogue;
  const DType addend = addend_type(product);
  std::uint64_t seed = product.seed * 8;
  const auto filled = [&](const Operand& input) {
    fill(input.view(), input_values(product), ++seed);
    return input.view();
  };

  a = filled(a_);
  b = product.coding ? b_.view() : filled(b_);
  d = d_.view();
  options.alpha = epilogue.alpha;
  options.beta = epilogue.beta;
  options.activation = epilogue.activation;
  options.hints = product.hints;
  if (device != host) options.stream = thread_stream();
  if (product.is_sparse()) {
    is_sparse = true;
    thin_out(b, seed);
    add_packed(sparse::packed_bytes(b.dtype, b.cols, b.rows));
  } else if (product.coding) {
    codes_.emplace(random_weight(product, *product.coding)).decode(b.transposed(), a.dtype);
    add_packed(quantized::packed_bytes(stored_shape.emplace(codes_->stored_shape())));
    options.quantize_input = product.coding->quantize_input;
    if (options.quantize_input && product.values.integers) plant_peaks(a, seed);
  }
  if (epilogue.in_place) {
    filled(c_.emplace(operand(product, device, d.dtype, d.rows, d.cols, product.d)));
    copy_bytes(device, d_.bytes().data(), c_->bytes().data(), d_.bytes().size());
    options.c = d;
  } else if (epilogue.c) {
    options.c = filled(c_.emplace(operand(product, device, addend, d.rows, d.cols, *epilogue.c)));
  }

  const auto vector_in = [&](std::optional<Operand>& owner, DType dtype, std::int64_t size,
                             const Layout& layout, Values values) {
    const Matrix row =
        owner.emplace(device, dtype, Shape{.cols = size}, layout, product.tight).view();
    fill(row, values, ++seed);
    return Vector{row.data, dtype, row.cols, row.col_stride, device};
  };
  if (epilogue.bias)
    options.bias = vector_in(bias_, addend, d.cols, *epilogue.bias, product.values);
  // Neither 0, which would hide the product, nor 1, which would hide the scale.
  const Values scales{.low = 2, .high = 7, .integers = product.values.integers};
  if (const auto& layout = epilogue.scale_a) {
    options.scale_a = vector_in(scale_a_, f32, layout->shared ? 1 : d.rows, *layout, scales);
  }
  if (const auto& layout = epilogue.scale_b) {
    options.scale_b = vector_in(scale_b_, f32, layout->shared ? 1 : d.cols, *layout, scales);
  }
}

void Trial::add_packed(std::size_t bytes) {
  // Some weights have no more than the alignment that the library asks for.
  const Layout layout{.offset = product_.seed % 4 == 3 ? 16 : 0, .constant = b.is_constant};
  const Shape row{.cols = static_cast<std::int64_t>(bytes)};
  packed = packed_.emplace(b.device, e4m3, row, layout, product_.tight).view();
  pack_b();
}

void Trial::pack_b() {
  if (codes_) {
    codes_->pack(bytes_of(packed), b.device, options.stream);
  } else if (product_.sparsity == Sparsity::packed) {
    std::ignore = sparse::pack(b.transposed(), bytes_of(packed), options.stream);
  } else if (product_.sparsity == Sparsity::packed_on_host) {
    const Operand dense = operand(product_, host, b.dtype, b.rows, b.cols, layout_of_b(product_));
    const Memory storage(host, packed.cols);
    copy_bytes(b.device, dense.bytes().data(), b_.bytes().data(), b_.bytes().size());
    std::ignore = sparse::pack(dense.view().transposed(), storage.bytes());
    copy_bytes(b.device, bytes_of(packed).data(), storage.data(), packed.cols);
  }
}

void Trial::refill_b(Values values) {
  fill(b, values, product_.seed);
  if (is_sparse) thin_out(b, product_.seed);
  pack_b();
}

std::vector<std::string> Trial::contenders() const {
  Call open = arguments();
  open.options.kernel = {};
  open.options.workspace = {};
  const Explanation explanation = open.plan();
  std::vector<std::string> names{explanation.kernel};
  for (const Kernel& kernel : best_of_each_kind(explanation)) {
    if (kernel.name != explanation.kernel) names.push_back(kernel.name);
  }
  return names;
}

void Trial::force(const std::string& kernel) {
  kernel_ = kernel;
  options.kernel = kernel_;
  if (!product_.own_workspace) return;
  options.workspace = {};
  workspace_.reset();
  const std::size_t size = workspace_bytes();
  if (size == 0) return;
  const Shape words{.cols = static_cast<std::int64_t>((size + 3) / 4)};
  const Matrix view = workspace_.emplace(d.device, f32, words, by_rows, product_.tight).view();
  options.workspace = bytes_of(view).first(size);
}

std::string Trial::wrong_in_d(const Options& before) const {
  if (!codes_ || !options.quantize_input) return wrong_elements(a, b, d, before);
  const Quantization format = codes_->shape.scheme.format;
  const bool sums_in_fp8 = d.device != host && kernel_named(plan().kernel).quantizes_input;
  // That kernel rounds neither side's code x scale.
  const DType rounding = sums_in_fp8 ? f32 : a.dtype;
  const Operand x(a.device, rounding, {a.batch, a.rows, a.cols});
  round_through_fp8(x.view(), a, format, rounding);
  if (!sums_in_fp8) return wrong_elements(x.view(), b, d, before);
  const Operand exact(b.device, f32, {.rows = b.rows, .cols = b.cols});
  codes_->decode(exact.view().transposed(), f32);
  return wrong_elements(x.view(), exact.view(), d, before, sums_in_fp8);
}

testing::AssertionResult Trial::check() const {
  await(*this);
  const Operand* old_d = product_.epilogue.in_place && c_ ? &*c_ : nullptr;
  Options before = options;
  if (old_d != nullptr) before.c = old_d->view();

  std::string faults;
  const auto note = [&](const char* kind, const std::string& list) {
    if (!list.empty()) faults += kind + list;
  };
  note("Wrong: ", wrong_in_d(before));
  note("Written outside D: ", d_.wipe());
  if (workspace_) note("Written outside the workspace: ", workspace_->wipe());
  if (old_d != nullptr) {
    copy_bytes(d.device, d_.bytes().data(), old_d->bytes().data(), d_.bytes().size());
  }
  if (faults.empty()) return testing::AssertionSuccess();
  note_failure_of(options.kernel);
  return testing::AssertionFailure() << '\n' << describe(*this) << faults;
}

testing::AssertionResult Trial::run(const std::string& kernel) {
  try {
    force(kernel);
    launch();
  } catch (const Error& error) {
    return testing::AssertionFailure() << '\n' << describe(*this) << "Refused: " << error.what();
  }
  return check();
}

testing::AssertionResult Trial::run_contenders() {
  testing::AssertionResult all = testing::AssertionSuccess();
  const std::vector<std::string> names = contenders();
  for (const std::string& name : names) {
    if (family_has_failed(name)) continue;
    const bool is_choice = name == names.front();
    const testing::AssertionResult one = run(is_choice ? "" : name);
    if (one) continue;
    note_failure_of(name);
    all = testing::AssertionFailure() << all.message() << one.message();
    if (is_choice) all << "The library's choice is " << name << '\n';
  }
  return all;
}

}  // namespace tilewright::test
