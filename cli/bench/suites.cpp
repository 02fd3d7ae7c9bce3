#include "bench/suites.hpp"

#include <cstdint>
#include <initializer_list>
#include <set>
#include <utility>

#include "bench/gemm/seeded.hpp"
#include "build_info.hpp"
#include "common/csv.hpp"
#include "common/text.hpp"

namespace tilewright::cli {
namespace {

// The distinct linear layers of some public language models, at each number of tokens.
std::vector<Product> layers(std::initializer_list<std::int64_t> token_counts) {
  const auto rows = read_csv(build_info::llm_layers_csv, {"layer", "out_features", "in_features"});
  std::vector<Product> products;
  std::set<std::string> shapes;
  for (const CsvRow& row : rows) {
    if (row.text("layer") == "lm_head") continue;
    for (const std::int64_t tokens : token_counts) {
      const Product product{.m = tokens,
                            .n = std::stoll(row.text("out_features")),
                            .k = std::stoll(row.text("in_features")),
                            .dtype = bf16};
      if (shapes.insert(product.shape()).second) products.push_back(product);
    }
  }
  return products;
}

std::vector<Product> large() {
  std::vector<Product> products;
  for (const std::int64_t side : {4096, 8192}) {
    for (const DType dtype : {f16, bf16}) {
      for (const char* layout : {"rc", "rr", "cr", "cc"}) {
        products.push_back({side, side, side, dtype, layout});
      }
    }
  }
  return products;
}

std::vector<Product> unaligned() {
  return {{4095, 4095, 4095}, {4096, 4096, 4097}, {2048, 50257, 768}, {2048, 768, 50257}};
}

std::vector<Product> types() {
  const auto cube = [](DType dtype, Hints hints = {}) {
    return Product{.m = 4096, .n = 4096, .k = 4096, .dtype = dtype, .hints = hints};
  };
  return {cube(f32), cube(f32, {.tf32 = true}), cube(e4m3), cube(f16, {.accumulate = f16})};
}

std::vector<Product> batched() {
  return {{.m = 128, .n = 128, .k = 128, .batch = 256},
          {.m = 1024, .n = 1024, .k = 64, .batch = 96},
          {.m = 2048, .n = 2048, .k = 2048, .batch = 8}};
}

// M means nothing to packing.
std::vector<Product> weights() {
  std::vector<Product> products;
  for (const auto& [n, k] : {std::pair(4096, 4096), {28672, 4096}, {4096, 14336}, {8191, 4095}}) {
    for (const DType dtype : {bf16, e4m3}) {
      for (const char* layout : {"rc", "rr"}) products.push_back({1, n, k, dtype, layout});
    }
  }
  return products;
}

std::vector<Job> jobs_of(const std::vector<Product>& products, const std::vector<Mode>& modes,
                         const Overrides& overrides = {}, std::string_view group = {}) {
  std::vector<Job> jobs;
  jobs.reserve(products.size());
  for (const Product& each : products) jobs.push_back({overridden(each, overrides), modes, group});
  return jobs;
}

std::vector<Job> sparse_jobs() {
  std::vector<Job> jobs;
  const auto add = [&](std::string_view group, const std::vector<Product>& products) {
    for (const Job& job : jobs_of(products, {Mode::chained}, {.sparse = true}, group))
      jobs.push_back(job);
  };
  add("layers", layers({16}));
  add("large", {{4096, 4096, 4096}, {8192, 8192, 8192}, {3072, 3072, 10240}});
  add("small", {{512, 512, 1024}});
  return jobs;
}

}  // namespace

std::vector<Suite> all_suites() {
  using enum Mode;
  using Kind = Suite::Kind;
  return {
      {"headline", jobs_of({{2752, 16, 4096, f16}}, {chained, apart})},
      {"decode", jobs_of(layers({1, 16, 64}), {chained})},
      {"middle", jobs_of(layers({128, 512, 2048}), {plain})},
      {"large", jobs_of(large(), {plain})},
      {"unaligned", jobs_of(unaligned(), {plain})},
      {"types", jobs_of(types(), {plain})},
      {"batched", jobs_of(batched(), {plain})},
      {"invariant", jobs_of(layers({1, 32, 256, 2048}), {chained}, {.batch_invariant = true})},
      {"sparse", sparse_jobs()},
      {"verdict", jobs_of(seeded_sparse(24, 100), {plain}), Kind::without_baselines},
      {"selector", jobs_of(seeded_mix(5, 200), {plain}), Kind::best},
      {"pack", jobs_of(weights(), {}), Kind::packing},
      {"embedding", {}, Kind::embeddings},
      {"decision", {}, Kind::decisions},
      {"host", {}, Kind::python_calls},
  };
}

Suite find_suite(std::string_view name) {
  for (const Suite& suite : all_suites()) {
    if (suite.name == name) return suite;
  }
  refuse("unknown suite '{}': use one of {}", name, suite_names());
}

std::string suite_names() {
  std::string names;
  for (const Suite& suite : all_suites())
    names.append(names.empty() ? "" : ", ").append(suite.name);
  return names;
}

}  // namespace tilewright::cli
