#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <span>
#include <utility>

#include "core/dtype.hpp"
#include "core/integer.hpp"

namespace tilewright {
namespace {

/// An array with more dimensions longer than 1 would have 2^63 elements.
constexpr std::size_t max_rank = 62;

std::array<Dimension, 3> dimensions_of(const Matrix& view) {
  return {{{view.batch, view.batch_stride},
           {view.rows, view.row_stride},
           {view.cols, view.col_stride}}};
}

/// The equation sum(step * x) = target, where each unknown x is an integer in a range of its own.
class Equation {
 public:
  // NOLINTNEXTLINE(*-member-init): clearing the terms would take longer than most searches.
  explicit Equation(std::int64_t target) : target_(target) {}

  /// Adds step * x, for x from `low` to `high`.
  void add(std::int64_t step, std::int64_t low, std::int64_t high) {
    target_ -= step * (step < 0 ? high : low);
    if (step != 0 && high > low) terms_.at(count_++) = {.step = std::abs(step), .most = high - low};
  }

  [[nodiscard]] bool solvable() { return search({terms_.data(), count_}, target_); }

 private:
  /// step * x, for x from 0 to `most`.
  struct Term {
    std::int64_t step;
    std::int64_t most;
  };

  // NOLINTNEXTLINE(misc-no-recursion): one level for each term.
  bool search(std::span<Term> terms, std::int64_t target) {
    std::int64_t reach = 0;
    for (const Term& term : terms) reach += term.step * term.most;
    if (target < 0 || target > reach) return false;
    if (target == 0 || --steps_left_ < 0) return true;

    // The largest step leaves the fewest choices. Terms with that step act as one.
    std::ranges::sort(terms, std::greater{}, &Term::step);
    Term first{.step = terms.front().step, .most = 0};
    std::int64_t divisor = 0;
    for (const Term& term : terms) divisor = std::gcd(divisor, term.step);
    if (target % divisor != 0) return false;
    while (!terms.empty() && terms.front().step == first.step) {
      first.most += terms.front().most;
      terms = terms.subspan(1);
    }
    const std::int64_t rest = reach - first.step * first.most;
    const std::int64_t low = ceil_div(std::max<std::int64_t>(target - rest, 0), first.step);
    for (std::int64_t x = low; x <= std::min(first.most, target / first.step); ++x) {
      if (search(terms, target - x * first.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * max_rank + 1> terms_;
  std::size_t count_ = 0;
  std::int64_t target_;
  int steps_left_ = 1 << 20;
};

std::int64_t address_of(const Footprint& view) {
  return reinterpret_cast<std::intptr_t>(view.data);
}

/// Its first byte, and the one after its last.
std::pair<std::int64_t, std::int64_t> bounds_of(const Footprint& view) {
  std::int64_t low = 0;
  std::int64_t high = 1;
  for (const auto [size, stride] : view.dimensions)
    (stride < 0 ? low : high) += (size - 1) * stride;
  const std::int64_t size = size_of(view.dtype);
  return {address_of(view) + low * size, address_of(view) + high * size};
}

}  // namespace

bool overlaps(const Footprint& first, const Footprint& second) {
  // Nearly always, they lie apart.
  const auto [first_begin, first_end] = bounds_of(first);
  const auto [second_begin, second_end] = bounds_of(second);
  if (first_end <= second_begin || second_end <= first_begin) return false;

  // A byte of an element of `first` is a byte of an element of `second`.
  const std::int64_t first_size = size_of(first.dtype);
  const std::int64_t second_size = size_of(second.dtype);
  Equation equation(address_of(second) - address_of(first));
  for (const auto [size, stride] : first.dimensions) {
    if (size > 1) equation.add(stride * first_size, 0, size - 1);
  }
  for (const auto [size, stride] : second.dimensions) {
    if (size > 1) equation.add(-stride * second_size, 0, size - 1);
  }
  // Elements are aligned to their size, so only multiples of the smaller one can meet.
  const std::int64_t unit = std::min(first_size, second_size);
  equation.add(unit, 1 - second_size / unit, first_size / unit - 1);
  return equation.solvable();
}

bool overlaps(const Matrix& first, const Matrix& second) {
  return overlaps(Footprint{first.data, first.dtype, dimensions_of(first)},
                  Footprint{second.data, second.dtype, dimensions_of(second)});
}

bool overlaps_itself(const Footprint& view) {
  // Two indices differ first along some axis, where we may take the difference to be positive.
  // With the longest strides first, a nested layout fails each equation at once.
  for (const Dimension& first : view.dimensions) {
    if (first.size == 1) continue;
    const std::int64_t step = std::abs(first.stride);
    Equation equation(0);
    equation.add(step, 1, first.size - 1);
    for (const Dimension& other : view.dimensions) {
      if (other.size == 1 || &other == &first || std::abs(other.stride) > step) continue;
      equation.add(other.stride, 1 - other.size, other.size - 1);
    }
    if (equation.solvable()) return true;
  }
  return false;
}

bool overlaps_itself(const Matrix& view) {
  if (view.batch == 1 && view.col_stride == 1 && view.row_stride >= view.cols) return false;
  return overlaps_itself(Footprint{view.data, view.dtype, dimensions_of(view)});
}

}  // namespace tilewright
