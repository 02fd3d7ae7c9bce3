#include "bench/embedding/workload.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "api/internal.hpp"

namespace tilewright::cli {
namespace {

using embedding::Format;
using embedding::Optimizer;

constexpr std::int64_t usual_dim = 128;

constexpr std::int64_t max_host_rows = 100;
constexpr std::int64_t host_sample_divisor = 256;

std::vector<Feature> alike(std::int64_t rows = 1'000'000, int bag = 20) {
  return std::vector(32, Feature{rows, bag});
}

// Of DLRM-DCNv2.
std::vector<Feature> mlperf() {
  constexpr std::int64_t most = 40'000'000;
  return {{most, 3},  {39060, 2},   {17295, 1}, {7424, 2},    {20265, 6},  {3, 1},     {7122, 1},
          {1543, 1},  {63, 1},      {most, 7},  {3067956, 3}, {405282, 8}, {10, 1},    {2209, 6},
          {11938, 9}, {155, 5},     {4, 1},     {976, 1},     {14, 1},     {most, 12}, {most, 100},
          {most, 27}, {590152, 10}, {12973, 3}, {108, 1},     {36, 1}};
}

void add_row_sizes(std::vector<Workload>& all, bool is_zipf) {
  for (const auto& [format, dtype] : {std::pair(Format::f32, f32), {Format::f16, f16}}) {
    for (const int bytes : {128, 256, 512, 1024}) {
      Workload& workload = all.emplace_back(Workload{"", format, bytes / size_of(dtype), alike()});
      workload.is_zipf = is_zipf;
      workload.is_averaged = true;
      workload.group = workload.distribution();
    }
  }
}

// Neither the rows nor the bags fill a power of two.
void add_ragged(std::vector<Workload>& all) {
  for (const auto& [format, dtype] : {std::pair(Format::f32, f32), {Format::f16, f16}}) {
    for (const int bytes : {384, 640, 1280}) {
      for (const int bag : {7, 17, 45}) {
        all.push_back({.group = "ragged",
                       .format = format,
                       .dim = bytes / size_of(dtype),
                       .features = alike(1'000'000, bag),
                       .is_averaged = true});
      }
    }
  }
}

void add_updates(std::vector<Workload>& all) {
  for (const Optimizer optimizer : {Optimizer::sgd, Optimizer::rowwise_adagrad}) {
    const auto add = [&](Format format, const std::vector<Feature>& features, bool is_zipf) {
      all.push_back({.group = "backward",
                     .format = format,
                     .dim = usual_dim,
                     .features = features,
                     .is_zipf = is_zipf,
                     .optimizer = optimizer});
    };
    add(Format::f32, alike(), false);
    add(Format::f16, alike(), false);
    add(Format::f32, alike(), true);
    add(Format::f32, alike(3), false);
  }
}

void shrink(Workload& workload) {
  workload.samples /= host_sample_divisor;
  for (Feature& feature : workload.features) feature.rows = std::min(feature.rows, max_host_rows);
}

// One number if the features agree, and else a range.
template <class Field>
std::string range_of(const std::vector<Feature>& features, Field Feature::* field) {
  const auto [least, most] = std::ranges::minmax(features, {}, field);
  if (least.*field == most.*field) return std::to_string(least.*field);
  return fmt::format("{}-{}", least.*field, most.*field);
}

}  // namespace

bool Workload::is_quantized() const {
  return format != Format::f32 && format != Format::f16 && format != Format::bf16;
}

DType Workload::dtype() const {
  if (format == Format::f16) return f16;
  return format == Format::bf16 ? bf16 : f32;
}

std::int64_t Workload::rows() const {
  std::int64_t sum = 0;
  for (const Feature& feature : features) sum += feature.rows;
  return sum;
}

std::int64_t Workload::indices() const {
  std::int64_t sum = 0;
  for (const Feature& feature : features) sum += samples * feature.bag;
  return sum;
}

int Workload::longest_bag() const { return std::ranges::max(features, {}, &Feature::bag).bag; }

double Workload::gathered_bytes() const { return static_cast<double>(indices() * row_bytes()); }

double Workload::bytes() const {
  return gathered_bytes() + static_cast<double>(outputs() * size_of(dtype()));
}

std::string_view Workload::format_name() const {
  constexpr std::array names{"f32",         "f16",        "bf16",      "fbgemm_int8",
                             "fbgemm_int4", "torch_int8", "torch_int4"};
  return names.at(static_cast<std::size_t>(format));
}

std::string_view Workload::call() const {
  if (!optimizer) return "lookup";
  return optimizer == Optimizer::sgd ? "sgd" : "rowwise_adagrad";
}

std::string Workload::tables_text() const {
  return fmt::format("{}x{}", tables(), range_of(features, &Feature::rows));
}

std::string Workload::bags_text() const {
  return fmt::format("{}x{}", samples, range_of(features, &Feature::bag));
}

std::string Workload::label() const {
  return fmt::format("{} {} D={}, tables {}, {} bags {}", call(), format_name(), dim, tables_text(),
                     distribution(), bags_text());
}

std::vector<Workload> embedding_workloads(Device device) {
  std::vector<Workload> all;
  for (const bool is_zipf : {false, true}) add_row_sizes(all, is_zipf);
  add_ragged(all);
  for (const int samples : {2048, 16384}) {
    all.push_back({"single", Format::f16, usual_dim, alike(1'000'000, 1), samples});
  }
  for (const Format format :
       {Format::fbgemm_int8, Format::fbgemm_int4, Format::torch_int8, Format::torch_int4}) {
    all.push_back({"quantized", format, usual_dim, alike()});
  }
  all.push_back({"odd", Format::f16, 100, alike()});
  for (const bool is_zipf : {false, true}) {
    all.push_back({"mlperf", Format::f16, usual_dim, mlperf(), 8192, is_zipf});
  }
  add_updates(all);
  if (device == host) std::ranges::for_each(all, shrink);
  return all;
}

}  // namespace tilewright::cli
