// The rules that tables and their calls must follow. Each check throws an Error that names the
// argument and the rule.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/message.hpp"
#include "embedding/job.hpp"

namespace tilewright::embedding {

/// Memory under the name that errors give it.
struct Argument {
  std::string name;
  Matrix view;
};

struct Arguments : std::vector<Argument> {
  using std::vector<Argument>::vector;

  void append(const Arguments& more) { insert(end(), more.begin(), more.end()); }

  void for_each_operand(auto&& visit) const {
    for (const auto& [name, view] : *this) visit(name, view);
  }
};

void require_aligned(std::string_view name, const void* data, int bytes);

void validate_row(std::string_view name, Format format, std::int64_t dim);

/// Returns the memory of its rows.
[[nodiscard]] Argument validate_table(const std::string& name, const Table& table);

/// Of f32, f16 or bf16.
void validate_values(std::string_view name, const Matrix& view);

/// One value for each index.
[[nodiscard]] Argument validate_for_each_index(const std::string& name, const Vector& vector,
                                               const Bags& bags);

/// The features of valid tables.
[[nodiscard]] std::vector<Feature> features_of(std::span<const Table> tables,
                                               const Options& options);

/// Checks the sizes alone. The job has no matrix yet.
[[nodiscard]] Job job_of(const Bags& bags, std::size_t features, const Options& options);

/// The memory of bags whose sizes are valid.
[[nodiscard]] Arguments validate_memory(const Bags& bags);

/// The memory of `count` values of the caller's. It may be empty.
template <class T>
[[nodiscard]] Argument validate_array(std::string name, const T* data, std::size_t count,
                                      Device device) {
  if (count > 0) {
    if (data == nullptr) reject("the pointer of ", name, " is null");
    require_aligned(name, data, sizeof(T));
  }
  const auto words = static_cast<std::int64_t>(count * sizeof(T) / sizeof(float));
  return {std::move(name), row_major(data, f32, 1, words).on(device)};
}

/// Two arguments that overlap, of which the first is among the `written` that the list starts with.
[[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> find_overlap(
    const Arguments& arguments, std::size_t written);

}  // namespace tilewright::embedding
