#include "cpu/matmul.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>

#include "core/integer.hpp"
#include "gemm/epilogue.hpp"
#include "select/roofline.hpp"

namespace tilewright::cpu {
namespace {

constexpr std::int64_t tile = 64;
using Row = std::array<float, tile>;
using Tile = std::array<Row, tile>;
static_assert(tile % products_per_rounding == 0);

/// Converts `rows` x `cols` elements, from (row, col) on, into the corner of `out`.
void load_tile(Tile& out, const Operand& from, std::int64_t batch, std::int64_t row,
               std::int64_t col, std::int64_t rows, std::int64_t cols) {
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < cols; ++j) {
      out[i][j] = load_element(from.data, from.dtype, from.index(batch, row + i, col + j));
    }
  }
}

/// Adds a[l] * b[l] to the first `cols` sums, for each l from `first` to just below `end`.
void add_products(Row& sums, const Row& a, const Tile& b, std::int64_t first, std::int64_t end,
                  std::int64_t cols) {
  for (std::int64_t l = first; l < end; ++l) {
    for (std::int64_t j = 0; j < cols; ++j) sums[j] += a[l] * b[l][j];
  }
}

/// The same for sums that are f16, which round where the tensor cores round.
void add_products_in_f16(Row& sums, const Row& a, const Tile& b, std::int64_t depth,
                         std::int64_t cols) {
  for (std::int64_t first = 0; first < depth; first += products_per_rounding) {
    Row recent{};
    add_products(recent, a, b, first, std::min(depth, first + products_per_rounding), cols);
    for (std::int64_t j = 0; j < cols; ++j) sums[j] = add_partials(sums[j], recent[j], f16);
  }
}

/// Each element is summed in the order of K, whatever the sizes and the number of threads.
void compute_tile(const Product& product, std::int64_t batch, std::int64_t row, std::int64_t col) {
  const auto& [problem, operands] = product;
  const std::int64_t rows = std::min(tile, problem.m - row);
  const std::int64_t cols = std::min(tile, problem.n - col);
  Tile a, b, sums;
  std::fill_n(sums.begin(), rows, Row{});
  for (std::int64_t k = 0; k < problem.k; k += tile) {
    const std::int64_t depth = std::min(tile, problem.k - k);
    load_tile(a, operands.a, batch, row, k, rows, depth);
    load_tile(b, operands.b, batch, k, col, depth, cols);
    for (std::int64_t i = 0; i < rows; ++i) {
      if (problem.accumulate == f16) {
        add_products_in_f16(sums[i], a[i], b, depth, cols);
      } else {
        add_products(sums[i], a[i], b, 0, depth, cols);
      }
    }
  }
  const Epilogue epilogue(product);
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < cols; ++j) epilogue.store(sums[i][j], batch, row + i, col + j);
  }
}

}  // namespace

void matmul(const Product& product) {
  const Problem& problem = product.problem;
  const std::int64_t tiles_m = ceil_div(problem.m, tile);
  const std::int64_t tiles_n = ceil_div(problem.n, tile);
  const std::int64_t tiles = problem.batch * tiles_m * tiles_n;

  std::atomic<std::int64_t> next_tile = 0;
  const auto work = [&] {
    for (std::int64_t t = next_tile++; t < tiles; t = next_tile++) {
      compute_tile(product, t / tiles_n / tiles_m, t / tiles_n % tiles_m * tile,
                   t % tiles_n * tile);
    }
  };

  constexpr double flops_worth_a_thread = 1e6;
  static const double cores = std::thread::hardware_concurrency();
  const auto threads =
      static_cast<int>(std::min({cores, real(tiles), flops_of(problem) / flops_worth_a_thread}));
  std::vector<std::jthread> workers;
  try {
    for (int i = 1; i < threads; ++i) workers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work();
}

}  // namespace tilewright::cpu
