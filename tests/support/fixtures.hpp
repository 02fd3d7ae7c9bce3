// Where a suite runs. A test that needs a GPU is skipped without one.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/catalog.hpp"
#include "support/failures.hpp"
#include "support/gpu.hpp"
#include "support/product.hpp"
#include "support/trial.hpp"

namespace tilewright::test {

class OnGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  }
};

[[nodiscard]] inline auto back_ends() { return testing::Values("cpu", "gpu"); }

class OnEachBackEnd : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (device() != host && gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  }

  [[nodiscard]] static Device device() { return GetParam() == "cpu" ? host : any_gpu; }

  /// Runs the product on the best kernel of every kind that takes it.
  [[nodiscard]] static testing::AssertionResult is_right(const Product& product) {
    return Trial(product, device()).run_contenders();
  }
};

class OnEachFamily : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (runnable(GetParam()).empty()) GTEST_SKIP() << "needs a GPU that runs this family";
  }
};

/// Small, ragged products that every kind of kernel takes between them. K is long enough to share.
[[nodiscard]] inline std::vector<Product> typical_products() {
  constexpr Layout unaligned_rows{.packed = true};
  constexpr Layout unaligned_columns{.order = Order::columns, .packed = true};
  return {{.m = 13, .n = 150, .k = 1100},
          {.m = 139, .n = 21, .k = 1061, .dtype = bf16},
          {.m = 70, .n = 67, .k = 301, .dtype = f32, .hints = {.tf32 = true}},
          {.m = 19, .n = 90, .k = 1100, .dtype = e4m3},
          {.m = 69, .n = 133, .k = 523, .a = unaligned_rows, .b = unaligned_columns}};
}

/// Calls `test(product, kernel)` for each of those products and each of its contenders on the GPU.
template <typename Test>
void for_each_kind_of_kernel(const Test& test) {
  for (const Product& product : typical_products()) {
    for (const std::string& kernel : Trial(product, any_gpu).contenders()) {
      if (!family_has_failed(kernel)) test(product, kernel);
    }
  }
}

}  // namespace tilewright::test

// With no prefix, tests are named `Suite.Test/cpu`, and `--gtest_filter=Suite*` finds them.
#define TILEWRIGHT_SUITE(Suite, Fixture, values)                  \
  using Suite = Fixture; /* NOLINT(bugprone-macro-parentheses) */ \
  INSTANTIATE_TEST_SUITE_P(, Suite, values, [](const auto& test) { return test.param; })

#define BACK_END_SUITE(Suite) TILEWRIGHT_SUITE(Suite, OnEachBackEnd, back_ends())
#define FAMILY_SUITE(Suite) TILEWRIGHT_SUITE(Suite, OnEachFamily, testing::ValuesIn(families()))
