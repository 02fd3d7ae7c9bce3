#pragma once

namespace tilewright::ptx {

/// The coordinates of a TMA box, innermost axis first.
struct Coord {
  int x = 0, y = 0, z = 0;
};

}  // namespace tilewright::ptx
