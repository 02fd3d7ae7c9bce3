#include "common/product.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <system_error>
#include <utility>

#include "common/csv.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "tilewright/error.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::cli {
namespace {

// Leaves room to count any matrix's bytes in 64 bits.
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

// In the order of the enumeration.
constexpr std::array<std::string_view, 5> activation_names{"none", "relu", "gelu", "gelu_tanh",
                                                           "silu"};

std::string batch_prefix(const Product& product) {
  return product.batch == 1 ? "" : fmt::format("{} of ", product.batch);
}

std::int64_t parse_size(std::string_view name, std::string_view text, std::int64_t least = 1) {
  if (text.empty()) refuse("{} is missing", name);
  std::int64_t size = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, size);
  if (stop != end) refuse("{} is {}, which is not a whole number", name, shown(text));
  if (error != std::errc{}) {
    refuse("{} is {:.40}, which overflows 64 bits", name, text);
  }
  if (size < least) refuse("{} is {}, but must be at least {}", name, size, least);
  return size;
}

DType parse_dtype(std::string_view name) {
  if (const auto dtype = dtype_spelt(name)) return *dtype;
  refuse("unknown type {}: use f16, bf16, f32 or e4m3", shown(name));
}

float parse_beta(std::string_view text) {
  float beta = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, beta);
  if (stop != end || error != std::errc{} || !std::isfinite(beta)) {
    refuse("beta is {}, which is not a finite float, such as 0.5 or -1", shown(text));
  }
  return beta;
}

bool parse_flag(const CsvRow& row, const std::string& column) {
  const std::string cell = lowercase(row.integer(column));  // pandas may write 1.0.
  if (cell == "1" || cell == "true" || cell == "yes") return true;
  if (cell.empty() || cell == "0" || cell == "false" || cell == "no") return false;
  refuse("{} is {}: use 1, true or yes, or 0, false or no", column, shown(row.text(column)));
}

Activation parse_activation(std::string_view name) {
  const auto* const found = std::ranges::find(activation_names, lowercase(name));
  if (found == activation_names.end()) {
    refuse("unknown activation '{:.40}': use {}", name, fmt::join(activation_names, ", "));
  }
  return static_cast<Activation>(found - activation_names.begin());
}

// As `tw.quantize` has it by default.
quantized::Scheme usual_scheme(std::string_view name, DType dtype) {
  const std::optional<Quantization> format = quantization_named(lowercase(name));
  if (!format)
    refuse("unknown format {}: use {}", shown(name), fmt::join(quantization_names, ", "));
  if (!is_integer(*format)) return {*format};
  return {.format = *format,
          .group_size = format == Quantization::int4 ? 128 : 0,
          .scale_dtype = dtype};
}

int parse_group_size(std::string_view text) {
  const std::int64_t size = parse_size("the group size", text, 0);
  if (size % 32 != 0 || !std::in_range<int>(size)) {
    refuse("the group size is {}: use a multiple of 32 below 2^31, or 0 for a whole row", size);
  }
  return static_cast<int>(size);
}

// Scales that had the inputs' `old_dtype` follow them to their new one.
void override_scheme(Product& product, const Overrides& overrides, DType old_dtype) {
  std::optional<quantized::Scheme>& scheme = product.scheme;
  if (!overrides.format.empty()) scheme = usual_scheme(overrides.format, product.dtype);
  if (scheme && is_integer(scheme->format)) {
    if (scheme->scale_dtype == old_dtype) scheme->scale_dtype = product.dtype;
    if (!overrides.scale_dtype.empty()) scheme->scale_dtype = parse_dtype(overrides.scale_dtype);
    if (!overrides.group_size.empty()) scheme->group_size = parse_group_size(overrides.group_size);
    scheme->has_zero_points |= overrides.zero_points;
    scheme->is_reordered |= overrides.act_order;
  } else if (!overrides.scale_dtype.empty() || !overrides.group_size.empty() ||
             overrides.zero_points || overrides.act_order) {
    refuse(
        "a group size, zero points, a type of scales and act-order need the format int4 or int8");
  }
  product.quantize_input |= overrides.quantize_input;
  if (product.quantize_input && !(scheme && is_fp8(scheme->format))) {
    refuse("quantising the input needs the format fp8 or fp8_block");
  }
  if (!scheme) return;
  if (product.sparse) refuse("a weight cannot be both 2:4 and quantised");
  if (product.dtype == e4m3) refuse("a quantised weight takes f16, bf16 or f32 inputs, not e4m3");
  if (scheme->scale_dtype == e4m3) refuse("scales are f16, bf16 or f32, not e4m3");
}

std::string words_for(const quantized::Scheme& scheme, DType dtype) {
  std::string text(name_of(scheme.format));
  if (!is_integer(scheme.format)) return text;
  text += fmt::format(" group={}", scheme.group_size);
  if (scheme.scale_dtype != dtype) text += fmt::format(" scales={}", name_of(scheme.scale_dtype));
  if (scheme.has_zero_points) text += " zero_points";
  if (scheme.is_reordered) text += " act_order";
  return text;
}

void require_addressable(const Product& product) {
  const auto check = [&](char name, std::int64_t rows, std::int64_t cols) {
    if (cols == 0 || rows <= max_elements / cols / product.batch) return;
    refuse("{} is {}{} by {}, which overflows any memory's addresses", name, batch_prefix(product),
           rows, cols);
  };
  check('A', product.m, product.k);
  check('B', product.k, product.n);
  check('D', product.m, product.n);
}

Product with_sizes(Product product, std::string_view m, std::string_view n, std::string_view k) {
  product.m = parse_size("M", m);
  product.n = parse_size("N", n);
  product.k = parse_size("K", k);
  require_addressable(product);
  return product;
}

Product parse_row(const CsvRow& row, const Product& defaults) {
  try {
    const Overrides cells{.dtype = row.text("dtype"),
                          .out_dtype = row.text("out_dtype"),
                          .layout = row.text("layout"),
                          .batch = row.integer("batch"),
                          .beta = row.text("beta"),
                          .activation = row.text("activation"),
                          .tf32 = parse_flag(row, "tf32"),
                          .bias = parse_flag(row, "bias")};
    return with_sizes(overridden(defaults, cells), row.integer("M"), row.integer("N"),
                      row.integer("K"));
  } catch (const UsageError& error) {
    refuse("line {}: {}", row.line, error.what());
  }
}

}  // namespace

std::string_view activation_name(Activation activation) {
  return activation_names.at(static_cast<std::size_t>(activation));
}

std::size_t Product::packed_bytes() const {
  if (scheme) return quantized::packed_bytes(quantized_shape());
  return sparse ? tilewright::sparse::packed_bytes(dtype, n, k) : 0;
}

quantized::Shape Product::quantized_shape() const {
  return {.scheme = scheme.value_or(quantized::Scheme{}), .dtype = dtype, .rows = n, .cols = k};
}

double Product::flops() const {
  return 2 * static_cast<double>(outputs()) * static_cast<double>(k);
}

double Product::bytes() const {
  const std::int64_t dense_inputs = is_packed() ? m * k : inputs();
  return static_cast<double>((dense_inputs * size_of(dtype)) +
                             ((reads_c() ? 2 : 1) * outputs() * size_of(output_dtype()))) +
         static_cast<double>(packed_bytes());
}

std::string Product::shape() const {
  return fmt::format("{}{}x{}x{}", batch_prefix(*this), m, n, k);
}

std::string Product::format() const {
  std::string text = fmt::format("{} {}", name_of(dtype), layout);
  if (output_dtype() != default_output_of(dtype)) {
    text += fmt::format(" out={}", name_of(output_dtype()));
  }
  if (hints.accumulate != f32) text += fmt::format(" acc={}", name_of(hints.accumulate));
  if (permits_tf32()) text += " tf32";
  if (hints.batch_invariant) text += " invariant";
  if (sparse) text += " 2:4";
  if (scheme) text += " " + words_for(*scheme, dtype);
  if (quantize_input) text += " quantize_input";
  if (reads_c()) text += fmt::format(" beta={}", beta);
  if (bias) text += " bias";
  if (activation != Activation::none) text += fmt::format(" {}", activation_name(activation));
  return text;
}

std::string Product::label() const { return shape() + " " + format(); }

Query Product::query(std::string_view device) const {
  return {.m = m,
          .n = n,
          .k = k,
          .dtype = dtype,
          .layout = layout,
          .batch = batch,
          .hints = hints,
          .device = device,
          .sparse = sparse,
          .out_dtype = out_dtype,
          .reads_c = reads_c(),
          .bias = bias,
          .activation = activation,
          .quantized = scheme,
          .quantize_input = quantize_input};
}

Query query_in(Mode mode, const Product& product) {
  Query query = product.query();
  (product.a_is_larger() ? query.a_is_constant : query.b_is_constant) = mode == Mode::chained;
  return query;
}

Product overridden(Product product, const Overrides& overrides) {
  const DType old_dtype = product.dtype;
  if (!overrides.dtype.empty()) product.dtype = parse_dtype(overrides.dtype);
  if (!overrides.out_dtype.empty()) product.out_dtype = parse_dtype(overrides.out_dtype);
  if (!overrides.layout.empty()) product.layout = lowercase(overrides.layout);
  if (product.layout.size() != 2 || product.layout.find_first_not_of("rc") != std::string::npos) {
    refuse("unknown layout {}: use rc, rr, cr or cc", shown(overrides.layout));
  }
  if (!overrides.batch.empty()) product.batch = parse_size("the batch", overrides.batch);
  if (!overrides.accumulate.empty()) product.hints.accumulate = parse_dtype(overrides.accumulate);
  product.hints.tf32 |= overrides.tf32;
  product.hints.batch_invariant |= overrides.batch_invariant;
  product.sparse |= overrides.sparse;
  if (!overrides.beta.empty()) product.beta = parse_beta(overrides.beta);
  product.bias |= overrides.bias;
  if (!overrides.activation.empty()) product.activation = parse_activation(overrides.activation);
  override_scheme(product, overrides, old_dtype);
  if (product.is_packed() && product.batch != 1) {
    refuse("a {} weight serves a whole batch: multiply M by the batch instead",
           product.sparse ? "2:4" : "quantised");
  }
  require_addressable(product);
  return product;
}

Product parse_shape(std::string_view text, const Product& defaults) {
  try {
    const auto sizes = split(replaced(replaced(text, "×", "x"), "X", "x"), 'x');
    if (sizes.size() != 3) refuse("expected three sizes, MxNxK, such as 16x4096x4096");
    return with_sizes(defaults, sizes[0], sizes[1], sizes[2]);
  } catch (const UsageError& error) {
    refuse("shape '{}': {}", text, error.what());
  }
}

Product parse_label(std::string_view text) {
  std::vector<std::string> words = words_of(text);
  Overrides overrides;
  if (words.size() > 2 && words[1] == "of") {
    overrides.batch = words[0];
    words.erase(words.begin(), words.begin() + 2);
  }
  if (words.size() < 3) refuse("expected a product, such as 16x4096x4096 f16 rc");
  overrides.dtype = words[1];
  overrides.layout = words[2];
  for (const std::string& word : std::span(words).subspan(3)) {
    const std::string value = word.substr(word.find('=') + 1);
    const auto sets = [&](std::string_view key) { return word.starts_with(key) && !value.empty(); };
    if (sets("acc=")) {
      overrides.accumulate = value;
    } else if (sets("out=")) {
      overrides.out_dtype = value;
    } else if (sets("beta=")) {
      overrides.beta = value;
    } else if (word == "bias") {
      overrides.bias = true;
    } else if (std::ranges::count(activation_names, word) > 0) {
      overrides.activation = word;
    } else if (word == "tf32") {
      overrides.tf32 = true;
    } else if (word == "invariant") {
      overrides.batch_invariant = true;
    } else if (word == "2:4") {
      overrides.sparse = true;
    } else if (quantization_named(word)) {
      overrides.format = word;
    } else if (sets("group=")) {
      overrides.group_size = value;
    } else if (sets("scales=")) {
      overrides.scale_dtype = value;
    } else if (word == "zero_points") {
      overrides.zero_points = true;
    } else if (word == "act_order") {
      overrides.act_order = true;
    } else if (word == "quantize_input") {
      overrides.quantize_input = true;
    } else {
      refuse(
          "'{:.40}' is not acc=f16, tf32, invariant, 2:4, out=TYPE, beta=X, bias, an activation, "
          "a format, group=N, scales=TYPE, zero_points, act_order or quantize_input",
          word);
    }
  }
  return parse_shape(words[0], overridden({}, overrides));
}

std::vector<Product> read_shape_file(const std::string& path, const Product& defaults) {
  try {
    std::vector<Product> products;
    for (const CsvRow& row : read_csv(
             read_text(path, "a list of shapes"), {"m", "n", "k"},
             {"dtype", "out_dtype", "layout", "batch", "tf32", "beta", "bias", "activation"})) {
      products.push_back(parse_row(row, defaults));
    }
    if (products.empty()) refuse("no shapes follow the header");
    return products;
  } catch (const UsageError& error) {
    refuse("{}: {}", path, error.what());
  }
}

void require_support(const Product& product, std::string_view device) {
  try {
    inspect::decision(product.query(device))();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid_argument) throw;
    refuse("{}: {}", product.label(), error.what());
  }
}

}  // namespace tilewright::cli
