// The tables that an update or a norm is for, with their optimiser's state and settings.
#pragma once

#include <span>
#include <vector>

#include "embedding/step.hpp"
#include "embedding/validate.hpp"

namespace tilewright::embedding {

/// Valid tables.
struct TableSet {
  std::span<const Table> tables;
  std::span<const Feature> features;
  std::span<const Argument> memory;  ///< It starts with each table's.
  Device device;
};

/// The constructors throw an Error that names the option and the rule.
class Targets {
 public:
  Targets(const TableSet& set, const UpdateOptions& options);
  Targets(const TableSet& set, const NormOptions& options, std::span<float> result);

  /// Throws if anything that is written overlaps anything else. Returns all the memory.
  [[nodiscard]] Arguments require_apart() const;

  std::vector<Target> list;  ///< One for each table.
  Step step;
  float* squared_norms = nullptr;
  Arguments written, read;

 private:
  /// Gives a table its rows.
  Target& include(int table);
  void add_state(const Trained& trained, Device device);
  void add_scalar(const char* name, const float* value);
  void number_rows();

  TableSet set_;
};

}  // namespace tilewright::embedding
