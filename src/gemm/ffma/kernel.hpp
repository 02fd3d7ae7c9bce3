// True f32 products on the ordinary cores (sm_80), for inputs with any strides.
#pragma once

#include "gemm/tile_schedule.hpp"
#include "select/family.hpp"

namespace tilewright::ffma {

[[nodiscard]] const void* entry_point(const Config& config);

void launch(const Config& config, const TileSchedule& schedule, const Product& product,
            const LaunchContext& context);

}  // namespace tilewright::ffma
