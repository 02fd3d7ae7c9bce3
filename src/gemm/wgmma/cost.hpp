// The cost model of the wgmma kernel.
#pragma once

#include "select/family.hpp"

namespace tilewright::wgmma {

[[nodiscard]] Estimate estimate(const Config& config, const Problem& problem,
                                const Profile& profile);

}  // namespace tilewright::wgmma
