// What `tune` measures, and the text that keeps it. docs/cli.md describes the format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/product.hpp"
#include "tune/fit.hpp"

namespace tilewright::cli {

/// What a product's timings are for.
enum class Role : std::uint8_t { fitted, held_out, pinned };

struct Measurement {
  Role role;
  Product product;
  Mode mode;
  std::vector<KernelTime> timings;
};

struct Measurements {
  std::string gpu;  ///< As `inspect::describe_gpu` gives it, but for blank lines.
  std::vector<Measurement> products{};

  /// They refer to this object.
  [[nodiscard]] std::vector<Measured> with_role(Role role) const;
};

[[nodiscard]] std::string spell_measurements(const Measurements& measurements);

/// Throws a UsageError that names the line. The lines of `gpu` are left for the library to judge,
/// and keep their numbers.
[[nodiscard]] Measurements parse_measurements(std::string_view text);

}  // namespace tilewright::cli
