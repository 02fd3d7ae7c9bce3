#include "bench/gemm/everyday.hpp"

#include <array>
#include <utility>

#include "bench/gemm/seeded.hpp"

namespace tilewright::cli {
namespace {

// Sizes are log-uniform. What a kind varies besides them goes by rounds, so that each variant is
// equally common.
class EverydayDraw {
 public:
  EverydayDraw(Dice& dice, std::size_t round) : dice_(dice), round_(round) {}

  [[nodiscard]] Product weight_gradient() const {
    return {width(256, 8192), width(256, 8192), width(512, 32768), bf16, "cr"};
  }

  [[nodiscard]] Product input_gradient() const {
    return {size(256, 16384), width(256, 8192), width(256, 8192), bf16, "rr"};
  }

  [[nodiscard]] Product lora() const {
    Product product{size(512, 16384), size(8, 64), width(512, 8192), bf16};
    if (round_ % 2 == 1) std::swap(product.n, product.k);
    return product;
  }

  [[nodiscard]] Product residual() const {
    Product product = layer(8192);
    product.beta = 1;
    return product;
  }

  [[nodiscard]] Product f32_output() const {
    Product product = layer(8192);
    product.out_dtype = f32;
    return product;
  }

  // cuBLASLt has no other GELU.
  [[nodiscard]] Product bias_gelu() const {
    Product product = layer(2048);
    product.bias = true;
    product.activation = Activation::gelu_tanh;
    return product;
  }

  [[nodiscard]] Product attention() const {
    return {any(1, 1024), size(16, 1024), size(32, 128), bf16, "rc", size(8, 512)};
  }

  [[nodiscard]] Product tiny() const {
    const DType dtype = round_ % 2 == 0 ? f16 : f32;
    return {any(3, 32), any(3, 32), any(3, 32), dtype, "rc", width(1024, 65536)};
  }

  [[nodiscard]] Product skinny_f32() const {
    return {any(1, 64), width(256, 8192), width(256, 8192), f32};
  }

  [[nodiscard]] Product exact_f32() const {
    return {size(128, 4096), size(64, 4096), size(64, 4096), f32, layout()};
  }

  [[nodiscard]] Product tf32() const {
    return {size(16, 8192), size(64, 4096), size(64, 4096), f32, layout(), 1, {.tf32 = true}};
  }

  [[nodiscard]] Product small_f16() const {
    return {size(16, 1024), size(16, 1024), size(16, 1024), f16};
  }

 private:
  [[nodiscard]] std::int64_t any(double low, double high) const {
    return dice_.log_uniform(low, high);
  }
  [[nodiscard]] std::int64_t size(double low, double high) const {
    return dice_.log_uniform(low, high, 8);
  }
  [[nodiscard]] std::int64_t width(double low, double high) const {
    return dice_.log_uniform(low, high, 64);
  }

  [[nodiscard]] Product layer(double max_k) const {
    return {size(128, 8192), width(512, 8192), width(256, max_k), bf16};
  }

  // Of a layer's forward pass, and of its two gradients.
  [[nodiscard]] const char* layout() const { return std::array{"rc", "rr", "cr"}.at(round_ % 3); }

  Dice& dice_;
  std::size_t round_;
};

struct EverydayKind {
  std::string_view name;
  Product (EverydayDraw::*draw)() const;
};

constexpr auto everyday_kinds = std::to_array<EverydayKind>({
    {"weight_gradient", &EverydayDraw::weight_gradient},
    {"input_gradient", &EverydayDraw::input_gradient},
    {"lora", &EverydayDraw::lora},
    {"residual", &EverydayDraw::residual},
    {"f32_output", &EverydayDraw::f32_output},
    {"bias_gelu", &EverydayDraw::bias_gelu},
    {"attention", &EverydayDraw::attention},
    {"tiny", &EverydayDraw::tiny},
    {"skinny_f32", &EverydayDraw::skinny_f32},
    {"f32", &EverydayDraw::exact_f32},
    {"tf32", &EverydayDraw::tf32},
    {"small_f16", &EverydayDraw::small_f16},
});

}  // namespace

std::vector<EverydayProduct> seeded_everyday(std::uint32_t seed, std::size_t rounds) {
  Dice dice(seed);
  std::vector<EverydayProduct> products;
  for (std::size_t round = 0; round < rounds; ++round) {
    const EverydayDraw source(dice, round);
    for (const auto& [name, draw] : everyday_kinds) {
      Product product = (source.*draw)();
      while (!is_affordable(product)) product = (source.*draw)();
      products.push_back({name, product});
    }
  }
  return products;
}

}  // namespace tilewright::cli
