// Every configuration of every family.
#pragma once

#include <limits>
#include <span>
#include <string_view>

#include "select/family.hpp"

namespace tilewright {

[[nodiscard]] std::span<const Config> catalog();

/// Blocks in each of the configuration's clusters; 1 if it has none.
[[nodiscard]] int cluster_of(const Config& config);

/// A `max_cluster` that rules nothing out, as on a whole GPU.
inline constexpr int any_cluster = std::numeric_limits<int>::max();

/// Null if there is no configuration of that name.
[[nodiscard]] const Config* find_config(std::string_view name);

/// Throws if there is no configuration of that name.
[[nodiscard]] const Config& config_named(std::string_view name);

/// Why `config` can run nothing on this device, if so.
[[nodiscard]] Refusal refusal(const Config& config, const Profile& profile);

/// The quick reasons, which hold for all of its family that have the same range of M.
[[nodiscard]] Refusal family_refusal(const Config& config, const Problem& given,
                                     const Profile& profile);

/// Why `config` cannot run this problem on this device, if so.
[[nodiscard]] Refusal refusal(const Config& config, const Problem& given, const Profile& profile,
                              int max_cluster = any_cluster);

/// Says why, for a problem that every configuration refuses.
[[noreturn]] void throw_unserved(const Problem& problem, const Profile& profile);

}  // namespace tilewright
