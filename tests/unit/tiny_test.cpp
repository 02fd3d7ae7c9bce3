// How the kernel for tiny matrices copies a group into shared memory.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>

#include "core/canonical.hpp"
#include "gemm/tiny/plan.hpp"
#include "views.hpp"

namespace tilewright::test {
namespace {

using tiny::Group;
using tiny::Image;
using tiny::Transfer;

constexpr int room = 6 << 10;

Matrix any_input(Dice& dice, DType dtype, std::int64_t batch, std::int64_t rows,
                 std::int64_t cols) {
  const bool is_turned = dice.between(0, 1) == 0;
  if (is_turned) std::swap(rows, cols);
  const std::int64_t step = dice.one_of({1, 1, 1, 1, 2, 0, -1});
  const std::int64_t pitch =
      dice.one_of({cols, cols, cols + 1, round_up(cols, 8)}) * std::max<std::int64_t>(step, 1);
  const Matrix view =
      strided(at(dice.one_of({0, 0, 1}) * size_of(dtype)), dtype, rows, cols, pitch, step)
          .batched(batch, rows * pitch * dice.one_of({1, 1, 1, 3, 0, -1}));
  return is_turned ? view.transposed() : view;
}

/// Every element of the group's `length` x `k` matrices must be where the kernel looks for it, and
/// nothing may be read past the last.
void check_copy(const Image& image, const Operand& input, const Group& group, std::int64_t length,
                std::int64_t k) {
  constexpr int threads = 7;
  const int size = size_of(input.dtype);
  std::map<int, std::int64_t> sources;
  std::int64_t last_read = INT64_MIN;
  const auto copy = [&](int place, const std::byte* source, int bytes) {
    const int width = image.transfer == Transfer::elements ? size : chunk_bytes;
    const std::int64_t offset = offset_of(source, input.dtype);
    ASSERT_EQ((place | offset) % width, 0);
    ASSERT_LE(place + width, image.bytes(group.count));
    for (int i = 0; i < bytes; i += size) {
      ASSERT_TRUE(sources.emplace(place + i, offset + i).second);
      last_read = std::max(last_read, offset + i);
    }
  };
  for (int thread = 0; thread < threads; ++thread) {
    if (image.transfer != Transfer::elements) {
      image.for_each_vector(group, thread, threads, copy);
    } else if (size == 2) {
      image.for_each_piece<2>(group, thread, threads, copy);
    } else {
      image.for_each_piece<4>(group, thread, threads, copy);
    }
  }

  std::int64_t last_needed = INT64_MIN;
  for (int matrix = 0; matrix < group.count; ++matrix) {
    const bool is_tall = length > tiny::max_side;
    const std::int64_t batch = is_tall ? 0 : group.first + matrix;
    const std::int64_t top = is_tall ? std::int64_t{group.first + matrix} * tiny::max_side : 0;
    for (int row = 0; row < std::min<std::int64_t>(length - top, tiny::max_side); ++row) {
      for (int col = 0; col < k; ++col) {
        const int place = image.origin(group) + (matrix * image.matrix_pitch) +
                          (row * image.row_pitch) + (col * image.k_pitch);
        const auto source = offset_of(input.data, input.dtype, input.index(batch, top + row, col));
        ASSERT_TRUE(sources.contains(place));
        ASSERT_EQ(sources[place], source);
        last_needed = std::max(last_needed, source);
      }
    }
  }
  ASSERT_EQ(last_read, last_needed);
}

TEST(Tiny, NoElementIsMisplacedAndNothingIsReadPastAGroup) {
  Dice dice;
  std::map<Transfer, int> counts;
  for (int i = 0; i < 600; ++i) {
    const DType dtype = dice.one_of({f16, f32});
    const std::int64_t batch = dice.one_of({1, 2, 23});
    const std::int64_t m = dice.between(1, batch == 1 ? 400 : 20);
    const std::int64_t n = dice.between(2, 20);
    const std::int64_t k = dice.between(1, 20);
    const Matrix a = any_input(dice, dtype, batch, m, k);
    const Matrix b = any_input(dice, dtype, batch, k, n);
    const Product product =
        canonicalise({a, b, row_major(at(0), dtype, m, n).batched(batch, m * n), {}});
    const auto& [problem, operands] = product;
    if (problem.n > tiny::max_side) continue;
    SCOPED_TRACE(describe(a) + " by " + describe(b));

    const tiny::Plan plan(product, true,
                          {.room = room, .least_bytes = room / 4, .sms = 1, .blocks_per_sm = 2});
    ASSERT_TRUE(plan.group.value() == 1 || plan.shared_bytes() <= room);
    ++counts[plan.a.transfer];
    for (const int block : {0, plan.blocks() - 1}) {
      const Group group = plan.group_of(block);
      ASSERT_NO_FATAL_FAILURE(check_copy(plan.a, operands.a, group, problem.m, problem.k));
      ASSERT_NO_FATAL_FAILURE(
          check_copy(plan.b, operands.b.transposed(), group, problem.n, problem.k));
    }
  }
  for (const Transfer transfer : {Transfer::lines, Transfer::run, Transfer::elements}) {
    EXPECT_GT(counts[transfer], 50);
  }
}

}  // namespace
}  // namespace tilewright::test
