// The shared memory of a Hopper kernel starts with its pipeline:
//
//   | barriers | stage 0 | stage 1 | ...
#pragma once

namespace tilewright {

struct Pipeline {
  static constexpr int max_stages = 16;
  static constexpr int barrier_bytes = 1024;

  [[nodiscard]] constexpr int end() const { return barrier_bytes + stages * stage_bytes; }

  int stage_bytes = 0;
  int stages = 0;
};

}  // namespace tilewright
