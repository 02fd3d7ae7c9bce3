// V09's instructions, as the PTX manual defines them for a swizzle of 128 bytes.
#pragma once

#include <cstdint>
#include <cstring>

#include "ptx_ampere.hpp"

namespace ladder::ptx {

/// Bits 7 to 9 of an address flip bits 4 to 6.
inline std::uint16_t& swizzled(std::byte* shared, std::uint32_t address) {
  return reinterpret_cast<std::uint16_t&>(shared[address ^ (address >> 3 & 0x70)]);
}

class Mbarrier {
 public:
  void init(int arrivals) {
    arrivals_ = pending_ = arrivals;
    bytes_ = phase_ = 0;
  }

  void arrive() { count(1, 0); }
  void arrive_and_expect(int bytes) { count(1, -bytes); }

  void wait(int phase) const {
    emulated::wait_until([&] { return phase_ % 2 != phase % 2; });
  }

  void count(int arrivals, int bytes) {
    pending_ -= arrivals;
    bytes_ -= bytes;
    if (pending_ != 0 || bytes_ != 0) return;
    pending_ = arrivals_;
    ++phase_;
  }

 private:
  int arrivals_, pending_, bytes_, phase_;
};

/// It lands as early as it may, while `wgmma` reads as late.
inline void tma_load(void* to, const CUtensorMap& map, int row, int col, Mbarrier& landed) {
  emulated::TensorMap matrix;
  std::memcpy(&matrix, &map, sizeof matrix);
  std::uint32_t address = shared_address(to);
  emulated::require(address % 1024 == 0, "a box starts where its swizzle does");
  std::byte* const shared = emulated::dynamic_shared().data();
  for (std::uint64_t i = row; i < row + matrix.box_rows; ++i) {
    for (std::uint64_t j = col; j < col + matrix.box_cols; ++j, address += 2) {
      const bool is_inside = i < matrix.rows && j < matrix.cols;
      swizzled(shared, address) = is_inside ? matrix.data[i * matrix.pitch + j] : 0;
    }
  }
  landed.count(0, static_cast<int>(2 * matrix.box_rows * matrix.box_cols));
}

inline void wgmma_fence() {}

inline void wgmma(float (&acc)[32][4], std::uint64_t a, std::uint64_t b) {
  emulated::require(a >> 62 == 1 && b >> 62 == 1, "a descriptor names its tile's swizzle");
  emulated::defer([&acc, a, b] {
    std::byte* const shared = emulated::dynamic_shared().data();
    const auto at = [&](std::uint64_t descriptor, int row, int col) {
      const auto field = [&](int bit) { return (descriptor >> bit & 0x3FFF) * 16; };
      const auto place = col / 64 * field(16) + row / 8 * field(32) + row % 8 * 128 + col % 64 * 2;
      return emulated::widen(swizzled(shared, field(0) + place));
    };
    const int row = threadIdx.x % 128 / 32 * 16 + emulated::lane() / 4;
    const int col = emulated::lane() % 4 * 2;
    for (int k = 0; k < 16; ++k) {
      const float upper = at(a, row, k);
      const float lower = at(a, row + 8, k);
      for (int i = 0; i < 64; ++i) {
        const float right = at(b, k, col + i / 2 * 8 + i % 2);
        acc[i / 2][i % 2] += upper * right;
        acc[i / 2][i % 2 + 2] += lower * right;
      }
    }
  });
}

inline void wgmma_commit() { emulated::commit_deferred(); }

template <int groups>
void wgmma_wait() {
  emulated::finish_deferred(groups);
  emulated::sync_warp();
}

inline void wgmma_finish(float (&)[32][4]) { wgmma_wait<0>(); }

}  // namespace ladder::ptx
