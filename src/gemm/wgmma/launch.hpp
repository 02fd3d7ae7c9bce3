// The host's side of the wgmma kernel.
#pragma once

#include "select/family.hpp"

namespace tilewright::wgmma {

[[nodiscard]] const void* entry_point(const Config& config, DType dtype);

void launch(const Config& config, const Product& product, const LaunchContext& context);

}  // namespace tilewright::wgmma
