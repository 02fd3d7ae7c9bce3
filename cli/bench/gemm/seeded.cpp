#include "bench/gemm/seeded.hpp"

#include <algorithm>
#include <array>

namespace tilewright::cli {
namespace {

constexpr std::int64_t max_inputs = std::int64_t{1} << 28;
constexpr std::int64_t max_outputs = std::int64_t{1} << 26;

double max_flops(const Product& product) {
  if (product.dtype != f32) return 3e11;
  return product.permits_tf32() ? 1.5e11 : 2e10;
}

// A product with all but its sizes. A batch's size is only a mark.
Product draw_kind(Dice& dice) {
  const DType half = dice.one_of(std::array{f16, bf16});
  const std::size_t percentile = dice.below(100);
  if (percentile < 45) return {.dtype = half};
  if (percentile < 70) return {.dtype = half, .sparse = true};
  if (percentile < 77) return {.dtype = e4m3};
  if (percentile < 83) return {.dtype = e4m3, .sparse = true};
  if (percentile < 86) return {.dtype = f32, .hints = {.tf32 = true}};
  if (percentile < 89) return {.dtype = f32};
  if (percentile < 95) return {.dtype = half, .layout = dice.one_of(std::array{"rr", "cr", "cc"})};
  return {.dtype = half, .batch = 2};
}

std::int64_t draw_tokens(Dice& dice) {
  if (dice.below(2) == 0) return dice.log_uniform(1, 128);
  return dice.log_uniform(129, 8192, dice.one_of(std::array{1, 8, 64}));
}

std::int64_t draw_side(Dice& dice, double low, double high) {
  const std::size_t sixteenth = dice.below(16);
  if (sixteenth == 0) return dice.log_uniform(low, high - 1) | 1;
  return dice.log_uniform(low, high, sixteenth < 3 ? 8 : 64);
}

Product draw_product(Dice& dice) {
  Product product = draw_kind(dice);
  const bool is_batched = product.batch > 1;
  product.m = draw_tokens(dice);  // Only once, or the limits would favour few tokens.
  do {
    if (is_batched) product.batch = dice.log_uniform(2, 256);
    for (std::int64_t* side : {&product.n, &product.k}) {
      *side = is_batched ? draw_side(dice, 64, 4096) : draw_side(dice, 128, 40000);
    }
  } while (product.flops() > max_flops(product) || product.inputs() > max_inputs ||
           product.outputs() > max_outputs);
  return product;
}

// Gives it a weight, and sometimes a residual.
Product as_layer(Product product, Dice& dice) {
  do {
    for (std::int64_t* side : {&product.n, &product.k}) {
      *side = dice.log_uniform(512, 32768, dice.one_of(std::array{128, 256, 512}));
    }
  } while (!is_affordable(product));
  if (dice.below(5) == 0) product.beta = 1;
  return product;
}

quantized::Scheme draw_scheme(Dice& dice, DType dtype) {
  using enum Quantization;
  const Quantization format =
      dice.one_of(std::array{int4, int4, int4, int8, fp8, fp8_block, fp8_block, mxfp4, nvfp4});
  if (!is_integer(format)) return {format};
  const int usual_size = format == int4 ? 128 : 0;
  const int size = dice.one_of(std::array{usual_size, usual_size, 128, 64, 32});
  return {.format = format,
          .group_size = size,
          .has_zero_points = dice.below(3) == 0,
          .scale_dtype = dice.one_of(std::array{dtype, dtype, f16}),
          .is_reordered = size > 0 && dice.below(12) == 0};
}

}  // namespace

bool is_affordable(const Product& product) {
  return product.flops() <= 2 * max_flops(product) && product.inputs() <= max_inputs &&
         product.outputs() <= max_outputs;
}

std::vector<Product> seeded_sparse(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  const auto weight_side = [&] {
    return dice.log_uniform(64, 16384, dice.one_of(std::array{1, 8, 16, 64, 64, 64, 64, 64}));
  };
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.m = dice.log_uniform(1, 8192),
               .n = weight_side(),
               .k = weight_side(),
               .dtype = dice.one_of(std::array{f16, bf16, f16, bf16, f16, bf16, e4m3}),
               .sparse = true};
  }
  return products;
}

std::vector<Product> seeded_layers(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.m = dice.below(2) == 0 ? dice.log_uniform(1, 64) : dice.log_uniform(64, 4096, 64),
               .dtype = bf16,
               .layout = dice.below(6) == 0 ? "rr" : "rc",
               .sparse = dice.below(4) == 0};
    product = as_layer(product, dice);
  }
  return products;
}

std::vector<Product> seeded_quantized(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    const bool has_few_tokens = dice.below(4) < 3;
    product = {.m = has_few_tokens ? dice.log_uniform(1, 64) : dice.log_uniform(65, 4096),
               .dtype = dice.one_of(std::array{bf16, bf16, f16})};
    const quantized::Scheme scheme = draw_scheme(dice, product.dtype);
    product.scheme = scheme;
    product.quantize_input = is_fp8(scheme.format) && dice.below(has_few_tokens ? 6 : 2) == 0;
    product = as_layer(product, dice);
    if (dice.below(4) != 0) continue;
    product.n = draw_side(dice, 128, 4096);
    product.k = draw_side(dice, 128, 4096);
  }
  return products;
}

std::vector<Product> seeded_tokens(std::uint32_t seed, std::size_t count, double fewest,
                                   double most) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.m = dice.log_uniform(fewest, most),
               .dtype = bf16,
               .layout = dice.below(4) == 0 ? "rr" : "rc"};
    product = as_layer(product, dice);
  }
  return products;
}

std::vector<Product> seeded_large(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.dtype = bf16, .layout = dice.one_of(std::array{"rc", "rc", "rr", "cr"})};
    do {
      product.m = dice.log_uniform(1024, 49152, 8);
      product.n = dice.log_uniform(1024, 49152, 256);
      product.k = dice.log_uniform(1024, 32768, 256);
    } while (product.flops() < 5e11 || product.flops() > 2e12 ||
             product.inputs() > 2 * max_inputs || product.outputs() > 2 * max_outputs);
  }
  return products;
}

std::vector<Product> seeded_shallow(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.m = dice.log_uniform(1, 8192),
               .n = draw_side(dice, 64, 8192),
               .k = draw_side(dice, 64, 384),
               .dtype = dice.one_of(std::array{f16, bf16, f16, bf16, f16, e4m3}),
               .sparse = dice.below(2) == 0};
  }
  return products;
}

std::vector<Product> seeded_narrow(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  for (Product& product : products) {
    product = {.m = dice.log_uniform(128, 4096, 64),
               .n = dice.log_uniform(64, 1024, 64),
               .k = dice.log_uniform(1024, 32768, 64),
               .dtype = dice.one_of(std::array{f16, bf16}),
               .sparse = dice.below(6) == 0};
  }
  return products;
}

std::vector<Product> seeded_mix(std::uint32_t seed, std::size_t count) {
  Dice dice(seed);
  std::vector<Product> products(count);
  std::ranges::generate(products, [&] { return draw_product(dice); });
  return products;
}

}  // namespace tilewright::cli
