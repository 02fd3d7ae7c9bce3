#include "select/constants.hpp"

#include <cstddef>
#include <utility>

namespace tilewright {

// clang-format off
Constants::Constants()
    //         launch  step   wave  peak  sparse memory intake write stray idle
    : designs{{{1.5F, 0.05F,  2.0F, 0.6F,  1.0F, 0.92F,  60,  0.25F, 2.5F, 0.2F},    // skinny_tma
               {1.7F, 0.06F,  0.6F, 0.6F,  0.8F, 0.85F,  35,  0.3F,  2.0F, 0.1F},    // skinny_mma
               {2.2F, 0.2F,   0.6F, 0.6F,  1.0F, 0.82F,  14,  0.3F,  2.0F, 0.1F},    // skinny_unaligned
               {1.6F, 0.05F,  0.4F, 0.96F, 0.85F, 0.9F, 160,  0.07F, 0.2F, 0.1F},    // wgmma
               {2.4F, 0.06F,  1.5F, 0.9F,  0.75F, 0.87F, 32,  0.1F,  0.25F, 0.1F},   // mma
               {3.0F, 0.06F,  1.5F, 1.0F,  1.0F, 0.85F,  20,  0.1F,  0.25F, 0.1F},   // ffma
               {1.7F, 0.055F, 1.0F, 1.0F,  1.0F, 0.7F,   53,  0.4F,  0.02F, 0.05F},  // ffma_sliced
               {1.6F, 0.025F, 1.5F, 1.0F,  1.0F, 0.8F,   70,  0.6F,  0.02F, 0.4F},   // skinny_ffma
               {2.1F, 0.06F, 3e-4F, 0.15F, 1.0F, 0.6F,   16,  0.05F, 0.1F,  0.1F},   // tiny_mma
               {1.55F, 0.18F, 7e-4F, 0.37F, 1.0F, 0.67F, 90,  0.2F,  0.1F,  0.1F},   // tiny_ffma
               {3.5F, 0.7F,   1.5F, 0.33F, 0.5F, 0.8F,   20,  0.1F,  0.25F, 0.1F},    // general
               {1.5F, 0.05F,  2.0F, 0.6F,  1.0F, 0.92F,  60,  0.25F, 2.5F, 0.2F},    // skinny_tma_quantized
               {1.7F, 0.06F,  0.6F, 0.6F,  1.0F, 0.85F,  35,  0.3F,  2.0F, 0.1F},    // skinny_mma_quantized
               {1.6F, 0.05F,  0.4F, 0.9F,  1.0F, 0.9F,  160,  0.07F, 0.2F, 0.1F}}}   // wgmma_quantized
{}
// clang-format on

std::vector<Constants::Named> Constants::named() {
  std::vector<Named> all{{"fp8_share", &fp8_share},
                         {"sparse_fp8_share", &sparse_fp8_share},
                         {"tf32_share", &tf32_share},
                         {"tall_tile_share", &tall_tile_share},
                         {"round_trip_us", &round_trip_us},
                         {"line_cost", &line_cost},
                         {"row_switch_bytes", &row_switch_bytes},
                         {"straddled_read_cost", &straddled_read_cost},
                         {"straddled_write_cost", &straddled_write_cost},
                         {"sparse_write_cost", &sparse_write_cost},
                         {"wide_write_cost", &wide_write_cost},
                         {"c_cost", &c_cost},
                         {"activation_clocks", &activation_clocks},
                         {"pingpong_write_cost", &pingpong_write_cost},
                         {"pingpong_exposure", &pingpong_exposure},
                         {"cached_write_cost", &cached_write_cost},
                         {"cache_bytes_a_clock", &cache_bytes},
                         {"multicast_cost", &multicast_cost},
                         {"resident_cost", &resident_cost},
                         {"shared_resident_cost", &shared_resident_cost},
                         {"stream_k_misses", &stream_k_misses},
                         {"hiding_us", &hiding_us},
                         {"waiting_us", &waiting_us},
                         {"crowding_us", &crowding_us},
                         {"blocking_us", &blocking_us},
                         {"partner_us", &partner_us},
                         {"finishing_clocks", &finishing_clocks},
                         {"exchange_us", &exchange_us},
                         {"exchange_bytes_a_clock", &exchange_bytes},
                         {"relaunch_us", &relaunch_us},
                         {"partials_us", &partials_us},
                         {"partials_bytes_a_clock", &partials_bytes},
                         {"repack_us", &repack_us},
                         {"repack_share", &repack_share},
                         {"decode_share", &decode_share},
                         {"lone_decode_share", &lone_decode_share},
                         {"decode_exposure", &decode_exposure},
                         {"scaled_fp8_share", &scaled_fp8_share},
                         {"expand_share", &expand_share}};
  for (std::size_t i = 0; i < designs.size(); ++i) {
    DesignCosts& costs = designs[i];
    for (const auto& [name, value] : {std::pair("launch_us", &costs.launch_us),
                                      {"step_us", &costs.step_us},
                                      {"wave_us", &costs.wave_us},
                                      {"peak_share", &costs.peak_share},
                                      {"sparse_share", &costs.sparse_share},
                                      {"memory_share", &costs.memory_share},
                                      {"intake_bytes_a_clock", &costs.intake_bytes},
                                      {"write_clocks", &costs.write_clocks},
                                      {"stray_clocks", &costs.stray_clocks},
                                      {"idle_cost", &costs.idle_cost}}) {
      all.push_back({std::string(design_names[i]) + "." + name, value});
    }
  }
  return all;
}

}  // namespace tilewright
