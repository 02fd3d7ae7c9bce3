// The arithmetic on whole words, in which no group may carry into its neighbour or borrow from it.
#include "formats/sparse/planes.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "formats/sparse/segment.hpp"

namespace tilewright::test {
namespace {

using sparse::Word;
using Group = std::array<Word, 4>;

template <DType dtype>
Group group_of(const Chunk& chunk, int g) {
  const auto at = [&](int place) -> Word {
    return sparse::element_of<dtype>(chunk, 4 * g + place);
  };
  return {at(0), at(1), at(2), at(3)};
}

template <DType dtype>
void check_extreme_groups() {
  using Planes = sparse::Planes<dtype>;
  constexpr int size = size_of(dtype);
  constexpr Word sign = 1U << (8 * size - 1);
  constexpr std::array<Word, 6> magnitudes{0, 0, 1, sign / 2, sign - 2, sign - 1};
  const auto magnitude = [](Word bits) { return bits & ~sign; };
  std::mt19937 random(size);
  for (int trial = 0; trial < 5000; ++trial) {
    Chunk chunk{};
    for (int byte = 0; byte < chunk_bytes; byte += size) {
      const Word bits = magnitudes[random() % magnitudes.size()] | (random() & sign);
      chunk.words[byte / 4] |= bits << byte % 4 * 8;
    }
    const Planes planes = Planes::of(chunk);
    for (int g = 0; g < Planes::groups; ++g) {
      Group group = group_of<dtype>(chunk, g);
      ASSERT_EQ((planes.too_dense() >> 8 * size * g & sign) != 0,
                std::ranges::count(group, 0, magnitude) < 2);

      std::array order{0, 1, 2, 3};
      std::ranges::stable_sort(order, std::greater{}, [&](int i) { return magnitude(group[i]); });
      group[order[2]] = group[order[3]] = 0;
      ASSERT_EQ(group_of<dtype>(planes.pruned().chunk(), g), group);

      if constexpr (dtype != f32) {
        std::ranges::replace(group, sign, 0U);
        ASSERT_EQ(group_of<dtype>(Planes::unpacked(planes.pruned().packed()).chunk(), g), group);
      }
    }
  }
}

TEST(Planes, NoGroupDisturbsItsNeighbour) {
  check_extreme_groups<e4m3>();
  check_extreme_groups<f16>();
  check_extreme_groups<f32>();
}

}  // namespace
}  // namespace tilewright::test
