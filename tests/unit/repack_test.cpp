// Which inputs are repacked and at what cost, and the kernel's index arithmetic.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "core/canonical.hpp"
#include "gemm/repack/copy.hpp"
#include "select/repacking.hpp"
#include "select/select.hpp"
#include "views.hpp"

namespace tilewright::test {
namespace {

constexpr Config along_k{.a_reach = Reach::along_k, .b_reach = Reach::along_k};

std::byte* workspace_at(std::int64_t bytes) {
  return static_cast<std::byte*>(const_cast<void*>(at(bytes)));
}

TEST(Repacking, NoInputIsCopiedNeedlesslyOrLeftOutOfReach) {
  for (const auto& [reach, readable] :
       {std::pair{Reach::along_k, std::set{Major::k}},
        std::pair{Reach::aligned, std::set{Major::k, Major::mn}},
        std::pair{Reach::any, std::set{Major::k, Major::mn, Major::none}}}) {
    for (const Major major : {Major::k, Major::mn, Major::none}) {
      const Config config{.a_reach = Reach::any, .b_reach = reach};
      const Problem problem{.m = 3, .n = 5, .k = 8, .a = {.major = major}, .b = {.major = major}};
      const bool stays = readable.contains(major);
      EXPECT_EQ(Repacking(config, problem).a.matrices, 0);
      EXPECT_EQ(Repacking(config, problem).bytes() == 0, stays);
      EXPECT_EQ(repacked(config, problem).a.major, major);
      EXPECT_EQ(repacked(config, problem).b.major, stays ? major : Major::k);
    }
  }
}

TEST(Repacking, AnInputThatTheBatchSharesIsNotCopiedTwice) {
  const Options options;
  const Matrix a = row_major(at(0), f16, 200, 63);
  const Matrix b = col_major(at(1 << 20), f16, 63, 300);
  const Matrix d = row_major(at(1 << 24), f16, 200, 300).batched(5, 70'000);
  const auto bytes = [&](const Matrix& left, const Matrix& right) {
    return Repacking(along_k, canonicalise({left, right, d, options}).problem).bytes();
  };
  EXPECT_EQ(bytes(a.batched(5, 20'000), b.batched(5, 20'000)), (5 * 200 + 5 * 300) * 128U);
  EXPECT_EQ(bytes(a, b.batched(5, 20'000)), (200 + 5 * 300) * 128U);
  EXPECT_EQ(bytes(a.batched(5, 20'000), b.batched(5, 0)), (5 * 200 + 300) * 128U);
}

TEST(Repacking, NoRowIsMisalignedOrPaddedByOverAQuarter) {
  for (std::int64_t bytes = 1; bytes < 5000; ++bytes) {
    const std::int64_t pitch = RepackedInput{.row_bytes = bytes}.pitch_bytes();
    ASSERT_EQ(pitch % (bytes < 512 ? 16 : 128), 0) << bytes;
    ASSERT_GE(pitch, bytes);
    ASSERT_LE(pitch - bytes, std::max<std::int64_t>(bytes / 4, 15)) << bytes;
  }
}

TEST(Repacking, OnlyAnInputThatStaysCanStillBeConstant) {
  const Problem problem{.m = 4,
                        .n = 9,
                        .k = 7,
                        .a = {.dtype = f16, .major = Major::k},
                        .b = {.dtype = f16, .major = Major::mn}};
  const Operands given{.a = {at(0), 0, 8, 1, f16, true}, .b = {at(256), 0, 16, 1, f16, true}};
  const Operands moved = Repacking(along_k, problem).redirect(given, workspace_at(4096));
  EXPECT_EQ(moved.a.data, at(0));
  EXPECT_TRUE(moved.a.is_constant);
  EXPECT_EQ(moved.b.data, at(4096));
  EXPECT_EQ(moved.b.index(0, 3, 2), 2 * 8 + 3);
  EXPECT_FALSE(moved.b.is_constant);
}

TEST(Repacking, NoPlanOmitsTheCopyAndNoFamilyRefusesALayout) {
  const Profile& h100 = profile_named("h100");
  for (const std::int64_t m : {16, 100, 4095}) {
    const Problem odd{.m = m, .n = 4095, .k = 4095, .a = {f16}, .b = {f16}, .out_dtype = f16};
    Problem aligned = odd;
    aligned.a.major = aligned.b.major = Major::k;
    for (const Plan& direct : rank(aligned, h100)) {
      if (direct.config->a_reach == Reach::any || direct.config->b_reach == Reach::any) continue;
      const Plan plan = force(direct.config->name(), odd, h100);
      const std::size_t copied = (m + 4095) * 8192;
      EXPECT_EQ(plan.workspace_bytes, direct.workspace_bytes + copied);
      EXPECT_GT(plan.estimate.us - direct.estimate.us,
                transfer_us(2 * real(copied), h100.memory_gb_per_s));
    }
  }
}

TEST(RepackKernel, NoShiftLosesAByte) {
  std::array<std::uint8_t, 2 * chunk_bytes> bytes{};
  std::iota(bytes.begin(), bytes.end(), 1);
  const auto chunks = std::bit_cast<std::array<Chunk, 2>>(bytes);
  for (int shift = 0; shift < chunk_bytes; ++shift) {
    const Chunk chunk = realigned(chunks[0], chunks[1], shift);
    EXPECT_EQ(std::memcmp(&chunk, &bytes[shift], chunk_bytes), 0) << shift;
  }
}

/// A block of kernel.cu, which moves the address of each element instead of its value.
template <int size>
class Block {
 public:
  static constexpr int chunk_length = chunk_bytes / size;
  static constexpr std::int64_t junk = INT64_MIN;
  using Addresses = std::array<std::int64_t, chunk_length>;

  /// Addresses count from `at(0)`. The input lies in the bytes from `first` to `end`.
  Block(const repack::Copy& copy, std::int64_t first, std::int64_t end)
      : copy_(copy), source_(offset_of(copy.source, f16)), first_(first), end_(end) {}

  /// Calls `store(offset, addresses)` for each chunk that the block writes.
  void run(std::int64_t tile, const auto& store) {
    std::vector<std::int64_t> staged(repack::tile_chunks * chunk_length, junk);
    for_each_chunk(tile, [&](const repack::Share<size>& share, int i) {
      if (!share.reads(i)) return;
      const Addresses chunk = read(share, share.run(i));
      if (copy_.is_staged) {
        std::ranges::copy(chunk, &staged.at(share.stage_of(i) / size));
      } else {
        store(share.target_of(i), chunk);
      }
    });
    if (!copy_.is_staged) return;
    for_each_chunk(tile, [&](const repack::Share<size>& share, int i) {
      const auto column = share.column(i);
      Addresses chunk{};
      for (int j = 0; j < chunk_length; ++j) {
        chunk[j] = staged.at(column.stage / size + j * repack::staged_rows);
      }
      if (column.exists) store(column.target, chunk);
    });
  }

  int gathered = 0;  ///< Chunks that were read an element at a time.

 private:
  void for_each_chunk(std::int64_t tile, const auto& visit) const {
    for (int thread = 0; thread < repack::threads; ++thread) {
      const repack::Share<size> share(copy_, tile, thread);
      for (int i = 0; i < repack::chunks_a_thread; ++i) visit(share, i);
    }
  }

  Addresses read(const repack::Share<size>& share, const repack::Run& run) {
    Addresses chunk{};
    chunk.fill(junk);
    const auto load = [&](std::int64_t offset, int bytes) {
      const std::int64_t address = source_ + offset;
      if (address < first_ || address + bytes > end_) ADD_FAILURE() << "reads " << address;
      return address;
    };
    if (share.can_load_whole(run)) {
      const int loaded = (run.straddles() ? 2 : 1) * chunk_bytes;
      const std::int64_t low = load(run.low(), loaded);
      EXPECT_EQ(low % chunk_bytes, 0);
      for (int j = 0; j < chunk_length && run.shift() + j * size < loaded; ++j) {
        chunk[j] = low + run.shift() + j * size;
      }
    } else {
      ++gathered;
      for (int j = 0; j < run.bytes / size; ++j) chunk[j] = load(run.start + j * copy_.step, size);
    }
    return chunk;
  }

  const repack::Copy& copy_;
  std::int64_t source_, first_, end_;
};

/// Repacks a view as A, in all of its tiles or only in the last, and checks each chunk written.
template <int size>
void expect_faithful_copy(const Matrix& view, bool last_tile_only = false) {
  SCOPED_TRACE(describe(view));
  const Operand input{view.data, view.batch == 1 ? 0 : view.batch_stride,
                      view.rows == 1 ? 0 : view.row_stride, view.cols == 1 ? 0 : view.col_stride,
                      view.dtype};
  const auto address_of = [&](std::int64_t matrix, std::int64_t row, std::int64_t k) {
    return offset_of(input.data, input.dtype, input.index(matrix, row, k));
  };
  std::set<std::int64_t> corners;
  for (int i = 0; i < 8; ++i) {
    corners.insert(
        address_of(i % 2 * (view.batch - 1), i / 2 % 2 * (view.rows - 1), i / 4 * (view.cols - 1)));
  }

  const RepackedInput packed{view.batch, view.rows, view.cols * size};
  const Operand moved = packed.standing_for(input, workspace_at(0));
  const repack::Copy copy(input, packed, workspace_at(0));
  Block<size> block(copy, *corners.begin(), *corners.rbegin() + size);
  std::set<std::int64_t> written;
  const auto check = [&](std::int64_t offset, const auto& chunk) {
    const std::int64_t matrix = offset / packed.pitch_bytes() / view.rows;
    const std::int64_t row = offset / packed.pitch_bytes() % view.rows;
    const std::int64_t k = offset % packed.pitch_bytes() / size;
    ASSERT_TRUE(offset >= 0 && offset % chunk_bytes == 0 && matrix < view.batch && k < view.cols);
    ASSERT_TRUE(written.insert(offset).second);
    ASSERT_EQ(moved.index(matrix, row, k) * size, offset);
    for (int j = 0; j < block.chunk_length && k + j < view.cols; ++j) {
      ASSERT_EQ(chunk[j], address_of(matrix, row, k + j));
    }
  };
  for (std::int64_t tile = last_tile_only ? copy.tiles - 1 : 0; tile < copy.tiles; ++tile) {
    block.run(tile, check);
  }

  const std::int64_t row_chunks = ceil_div(view.cols, block.chunk_length);
  const std::int64_t last_row = (view.batch * view.rows - 1) * packed.pitch_bytes();
  EXPECT_TRUE(written.contains(last_row + (row_chunks - 1) * chunk_bytes));
  if (!last_tile_only) {
    EXPECT_EQ(std::ssize(written), view.batch * view.rows * row_chunks);
  }
  if (copy.step == size && copy.length >= block.chunk_length &&
      std::abs(copy.line_stride) >= copy.length * size && copy.matrix_stride != 0) {
    EXPECT_LE(block.gathered, 4) << "Only the two ends of the input need the slow way.";
  }
}

template <DType dtype>
void expect_faithful_copies() {
  constexpr int size = size_of(dtype);
  Dice dice;
  for (int trial = 0; trial < 150 && !testing::Test::HasFailure(); ++trial) {
    const auto side = [&] {
      return dice.one_of<std::int64_t>({1, dice.between(2, 40), dice.between(127, 129)});
    };
    const std::int64_t lines = side();
    const auto length = dice.one_of<std::int64_t>({side(), side(), 512 / size + 1});
    const auto step = dice.one_of<std::int64_t>({1, 1, 1, 1, 0, -1, 3});
    const std::int64_t pitch = length * std::abs(step) + dice.between(0, 3);
    const auto sign = [&] { return dice.one_of<std::int64_t>({1, 1, 1, -1, 0}); };
    const Matrix view =
        strided(at(dice.between(0, 16) * size), dtype, lines, length, sign() * pitch, step)
            .batched(dice.between(1, 2), sign() * (lines * pitch + 1));
    expect_faithful_copy<size>(trial % 2 == 0 ? view : view.transposed());
  }

  constexpr std::int64_t past_32_bits = (std::int64_t{1} << 33) + 1;
  for (const Matrix& view :
       {row_major(at(size), dtype, 70'001, 70'003), row_major(at(size), dtype, 3, past_32_bits),
        row_major(at(size), dtype, 3, 5).batched(past_32_bits, 15)}) {
    expect_faithful_copy<size>(view, true);
    expect_faithful_copy<size>(view.transposed(), true);
  }
}

TEST(RepackKernel, NoLayoutLosesAnElementOrIsReadPastItsEnds) {
  expect_faithful_copies<e4m3>();
  expect_faithful_copies<f16>();
  expect_faithful_copies<f32>();
}

TEST(RepackKernel, NoTwoLanesFightOverABank) {
  for (const int size : {1, 2, 4}) {
    for (int first_row = 0; first_row < repack::staged_rows; first_row += 4) {
      std::set<int> words, banks;
      for (int lane = 0; lane < 32; ++lane) {
        const int line = lane % repack::staged_row_chunks * chunk_bytes / size;
        const int word =
            repack::staged_offset(line, first_row + lane / repack::staged_row_chunks, size) / 4;
        words.insert(word);
        banks.insert(word % 32);
      }
      EXPECT_EQ(banks.size(), words.size()) << size << "-byte elements, from row " << first_row;
    }
  }
}

}  // namespace
}  // namespace tilewright::test
