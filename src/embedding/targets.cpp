#include "embedding/targets.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>

#include "core/message.hpp"

namespace tilewright::embedding {
namespace {

Step step_of(const UpdateOptions& options) {
  if (options.optimizer > Optimizer::adam) {
    reject("unknown optimizer: use sgd, rowwise_adagrad or adam");
  }
  if (!std::isfinite(options.lr)) reject("lr is ", options.lr, ", but it must be finite");
  if (!std::isfinite(options.eps) || options.eps < 0) {
    reject("eps is ", options.eps, ", but it must be finite and not negative");
  }
  for (const auto& [name, beta] : {std::pair("beta1", options.beta1), {"beta2", options.beta2}}) {
    if (std::isnan(beta) || beta < 0 || beta >= 1) {
      reject(name, " is ", beta, ", but it must be at least 0 and below 1");
    }
  }
  return {options.optimizer, options.lr,    options.eps,       options.seed,
          options.beta1,     options.beta2, options.device_lr, options.gradient_factor,
          options.found_inf};
}

/// Those that a feature has.
std::set<int> tables_in_use(const TableSet& set) {
  std::set<int> tables;
  for (const Feature& feature : set.features) tables.insert(feature.table);
  return tables;
}

}  // namespace

Targets::Targets(const TableSet& set, const UpdateOptions& options)
    : list(set.tables.size()), step(step_of(options)), set_(set) {
  // A pointer does not say where it lives, so with no index the driver is asked.
  const Device unchecked{set.device.kind};
  for (const Trained& trained : options.tables) add_state(trained, unchecked);
  if (options.tables.empty()) {
    for (const int number : tables_in_use(set)) {
      const Table& table = set.tables[number];
      const auto count = static_cast<std::size_t>(table.moments == nullptr ? 0 : table.rows);
      add_state({number, {table.moments, count}}, set.device);
    }
  }
  std::set<const std::int64_t*> counts{nullptr};
  for (std::size_t table = 0; table < list.size(); ++table) {
    const Argument& memory = set.memory[table];
    if (list[table].dim == 0) read.push_back(memory);
    if (!counts.insert(list[table].count).second) continue;
    written.push_back(validate_array(memory.name + "'s step", list[table].count, 1, unchecked));
  }
  add_scalar("device_lr", options.device_lr);
  add_scalar("gradient_factor", options.gradient_factor);
  add_scalar("found_inf", options.found_inf);
  number_rows();
}

Targets::Targets(const TableSet& set, const NormOptions& options, std::span<float> result)
    : list(set.tables.size()),
      step{.gradient_factor = options.gradient_factor},
      squared_norms(result.data()),
      written{validate_array("the result", result.data(), result.size(), {set.device.kind})},
      set_(set) {
  if (result.size() != list.size()) {
    reject("the result must have a value for each of the ", list.size(), " tables, not ",
           result.size());
  }
  for (const int table : options.tables) include(table);
  if (options.tables.empty()) {
    for (const int table : tables_in_use(set)) include(table);
  }
  add_scalar("gradient_factor", options.gradient_factor);
  number_rows();
}

Target& Targets::include(int table) {
  if (table < 0 || table >= std::ssize(list)) {
    reject("the options name table ", table, ", but there are ", list.size(), " tables");
  }
  if (list[table].dim != 0) reject("the options name table ", table, " twice");
  const Rows rows(set_.tables[table]);
  if (rows.layout.is_quantized()) {
    reject("table ", table, " is quantised, and so cannot be updated");
  }
  return list[table] = {.data = rows.data,
                        .stride = rows.stride,
                        .dim = rows.dim,
                        .rows = rows.count,
                        .dtype = rows.layout.dtype};
}

void Targets::add_state(const Trained& trained, Device device) {
  Target& target = include(trained.table);
  const Argument& table = set_.memory[trained.table];
  written.push_back(table);
  target.count = trained.step;
  if (step.optimizer == Optimizer::sgd) return;

  const bool is_adam = step.optimizer == Optimizer::adam;
  const char* optimizer = is_adam ? "adam" : "rowwise_adagrad";
  const std::size_t needed = std::size_t{target.rows} * (is_adam ? target.dim : 1);
  const auto take = [&](const char* name, std::span<float> values) {
    if (values.empty() && needed > 0) {
      reject(table.name, " has no ", name, ", which ", optimizer, " needs");
    }
    if (values.size() != needed) {
      reject(table.name, " has ", values.size(), " ", name, ", but ", optimizer, " needs ", needed);
    }
    written.push_back(validate_array(table.name + "'s " + name, values.data(), needed, device));
    return values.data();
  };
  if (is_adam) {
    if (trained.step == nullptr) reject(table.name, " has no step count, which adam needs");
    target.first_moments = take("first_moments", trained.first_moments);
  }
  target.moments = take("moments", trained.moments);
}

void Targets::add_scalar(const char* name, const float* value) {
  if (value != nullptr) read.push_back(validate_array(name, value, 1, {set_.device.kind}));
}

void Targets::number_rows() {
  std::uint64_t rows = 0;
  for (Target& target : list) target.first_row = std::exchange(rows, rows + target.rows);
}

Arguments Targets::require_apart() const {
  Arguments all = written;
  all.append(read);
  const auto overlap = find_overlap(all, written.size());
  if (!overlap) return all;
  const std::string& first = all[overlap->first].name;
  const std::string& second = all[overlap->second].name;
  const auto is_table = [&](const std::string& name) {
    return std::ranges::count(set_.memory.first(list.size()), name, &Argument::name) > 0;
  };
  reject(first, " overlaps ", second,
         is_table(first) && is_table(second)
             ? ", so they cannot be updated: share a table through feature_table"
             : "");
}

}  // namespace tilewright::embedding
