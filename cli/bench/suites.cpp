#include "bench/suites.hpp"

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "build_info.hpp"
#include "csv.hpp"
#include "usage_error.hpp"

namespace tilewright::cli {
namespace {

// The distinct linear layers of some public language models, at each number of tokens.
std::vector<Product> layers(std::initializer_list<std::int64_t> token_counts) {
  const auto rows = read_csv(build_info::llm_layers_csv, {"layer", "out_features", "in_features"});
  std::vector<Product> products;
  for (const CsvRow& row : rows) {
    if (row.text("layer") == "lm_head") continue;
    for (const std::int64_t tokens : token_counts) {
      const Product product{.m = tokens,
                            .n = std::stoll(row.text("out_features")),
                            .k = std::stoll(row.text("in_features")),
                            .dtype = bf16};
      if (std::ranges::count(products, product) == 0) products.push_back(product);
    }
  }
  return products;
}

std::vector<Suite> suites() {
  using enum Mode;
  return {
      {.name = "headline", .products = {{2752, 16, 4096, f16}}, .modes = {chained, apart}},
      {.name = "decode", .products = layers({1, 16, 64}), .modes = {chained}},
      {.name = "host", .python_module = "tilewright._host_bench"},
  };
}

}  // namespace

Suite find_suite(std::string_view name) {
  for (const Suite& suite : suites()) {
    if (suite.name == name) return suite;
  }
  throw UsageError("unknown suite '" + std::string(name) + "': use one of " + suite_names());
}

std::string suite_names() {
  std::string names;
  for (const Suite& suite : suites()) names.append(names.empty() ? "" : ", ").append(suite.name);
  return names;
}

}  // namespace tilewright::cli
