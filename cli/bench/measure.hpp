// Measures one product in one mode: Tilewright, the peers, and on request every candidate.
#pragma once

#include <optional>

#include "bench/cublas.hpp"
#include "bench/operands.hpp"
#include "bench/progress.hpp"
#include "bench/result.hpp"
#include "commands.hpp"

namespace tilewright::cli {

[[nodiscard]] Result measure(const Operands& operands, Mode mode, const Arguments& arguments,
                             const std::optional<Cublas>& peers, Progress& progress);

}  // namespace tilewright::cli
