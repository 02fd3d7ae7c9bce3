#include <array>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <tilewright/tilewright.hpp>

namespace {

namespace tw = tilewright;

constexpr std::array<float, 6> x{1, 2, 3, 4, 5, 6};
constexpr std::array<float, 6> weight{1, 0, -1, 2, 1, 0};
constexpr std::array<float, 2> bias{10, 20};

tw::Matrix on_host(const float* data, int rows, int cols) {
  return tw::row_major(data, tw::f32, rows, cols).on(tw::host);
}

bool computes_a_layer() {
  std::array<float, 4> y{};
  tw::linear(on_host(x.data(), 2, 3), on_host(weight.data(), 2, 3), on_host(y.data(), 2, 2),
             {.bias = tw::vector_of(bias.data(), tw::f32, 2).on(tw::host)});
  return y == std::array<float, 4>{8, 24, 8, 33};
}

bool pools_rows() {
  const std::array<tw::embedding::Table, 1> table{
      {{.data = x.data(), .rows = 3, .dim = 2, .device = tw::host}}};
  const std::array<std::int32_t, 3> indices{0, 2, 1};
  const std::array<std::int64_t, 3> offsets{0, 2, 3};
  std::array<float, 4> y{};
  tw::EmbeddingTables(table).lookup(
      {.indices = tw::embedding::integers(indices.data(), 3).on(tw::host),
       .offsets = tw::embedding::integers(offsets.data(), 3).on(tw::host)},
      on_host(y.data(), 2, 2));
  return y == std::array<float, 4>{6, 8, 3, 4};
}

bool explains_without_a_gpu() {
  return tw::explain({.m = 2752, .n = 16, .k = 4096, .device = "h100"}).predicted_us > 0;
}

// The library hides its symbols, which must not keep a program from catching its errors by type.
bool throws_across_the_boundary() {
  std::array<float, 6> y{};
  try {
    tw::matmul(on_host(x.data(), 2, 3), on_host(weight.data(), 2, 3), on_host(y.data(), 2, 3));
  } catch (const tw::Error& error) {
    return error.kind() == tw::Error::Kind::invalid_argument;
  }
  return false;
}

}  // namespace

int main() {
  int status = EXIT_SUCCESS;
  const auto report = [&](const char* name, bool passed) {
    std::cout << "installed library " << name << (passed ? ": ok\n" : ": FAILED\n");
    if (!passed) status = EXIT_FAILURE;
  };
  report("computes a layer", computes_a_layer());
  report("pools rows of a table", pools_rows());
  report("explains without a GPU", explains_without_a_gpu());
  report("throws across the boundary", throws_across_the_boundary());
  return status;
}
