#include "gemm/wgmma/cost.hpp"

#include "gemm/partials.hpp"
#include "gemm/wgmma/launch.hpp"
#include "select/roofline.hpp"

namespace tilewright::wgmma {

Estimate estimate(const Config& c, const Problem& p, const Profile& profile) {
  const int slots = slots_of(c, profile);
  const TileSchedule s(c, p, slots);
  const int cl = c.cluster_m * c.cluster_n;
  double steps = real(ceil_div(s.whole_tiles(), slots)) * s.steps();
  if (s.shares())
    steps += real(ceil_div(s.shares(), slots)) * ceil_div(s.shared_tiles() * s.steps(), s.shares());
  const double per = std::min(blocks_an_sm(c.tile_m), ceil_div(s.jobs() * cl, profile.sm_count));
  const double step =
      std::max(per * std::max(c.tile_m * c.tile_n * 2e-5, (c.tile_m / (c.cluster_n > 1 ? 1.3 : 1) +
                                                           c.tile_n / (c.cluster_m > 1 ? 1.3 : 1)) *
                                                              1.8e-3),
               .2);
  Estimate e = slower({steps * step + ceil_div(s.jobs(), slots) * c.tile_n * .004, Bound::compute},
                      {transfer_us(bytes_of(p), .9 * profile.memory_gb_per_s), Bound::memory});
  e.us += 3 + partials_us(s, profile) + (cl > 1) * .2;
  return e;
}

}  // namespace tilewright::wgmma
