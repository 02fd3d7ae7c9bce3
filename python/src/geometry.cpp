#include "geometry.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "api/internal.hpp"

namespace tilewright::python {
namespace {

std::int64_t broadcast_stride(Dimension dimension) {
  return dimension.size == 1 ? 0 : dimension.stride;
}

/// Makes `inner` cover `outer` too, if one stride can walk both in every operand.
bool absorb(Axis& inner, const Axis& outer) {
  if (inner.size == 1) {
    inner = outer;
    return true;
  }
  constexpr std::array strides{&Axis::a, &Axis::b,       &Axis::c,
                               &Axis::d, &Axis::scale_a, &Axis::scale_b};
  const bool continues = std::ranges::all_of(
      strides, [&](auto stride) { return outer.*stride == inner.*stride * inner.size; });
  if (continues) inner.size *= outer.size;
  return continues;
}

}  // namespace

Geometry::Geometry(const Array& a, const Array& b, Form b_form)
    : form(b_form), has_rows_(a.rank() > 1), has_cols_(b.rank() > 1) {
  for (const Array* operand : {&a, &b}) {
    if (operand->rank() == 0) reject(operand->name, " must have at least one dimension");
  }
  if (form == Form::linear && b.rank() > 2) {
    reject(describe(b), "; it must have one or two dimensions");
  }

  Dimension b_depth = b.from_end(0);
  Dimension b_cols = b.from_end(1);
  if (form == Form::matmul && has_cols_) std::swap(b_depth, b_cols);
  if (a.from_end(0).size != b_depth.size) {
    reject(describe(a), " and ", describe(b), ": their inner sizes, ", a.from_end(0).size, " and ",
           b_depth.size, ", must match");
  }
  rows = {.size = a.from_end(1).size, .a = a.from_end(1).stride};
  cols = {.size = b_cols.size, .b = b_cols.stride};
  depth = {.size = b_depth.size, .a = a.from_end(0).stride, .b = b_depth.stride};

  const std::size_t rank = std::max(a.rank(), b.rank());
  shape_.reserve(rank);
  for (std::size_t i = rank - 1; i >= 2; --i) {
    const Dimension left = a.from_end(i);
    const Dimension right = b.from_end(i);
    if (left.size != right.size && left.size != 1 && right.size != 1) {
      reject(describe(a), " and ", describe(b), ": their batch sizes, ", left.size, " and ",
             right.size, ", do not broadcast");
    }
    shape_.push_back(left.size == 1 ? right.size : left.size);
    loops.push_back(
        {.size = shape_.back(), .a = broadcast_stride(left), .b = broadcast_stride(right)});
  }
  if (has_rows_) shape_.push_back(rows.size);
  if (has_cols_) shape_.push_back(cols.size);
}

void Geometry::attach_c(const Array& c) {
  bool broadcasts = c.rank() <= shape_.size();
  for (std::size_t i = 0; broadcasts && i < c.rank(); ++i) {
    const std::int64_t size = c.from_end(i).size;
    broadcasts = size == 1 || size == shape_[shape_.size() - 1 - i];
  }
  if (!broadcasts) {
    reject(describe(c), ", which does not broadcast to the result's ", describe(shape_));
  }
  attach(c, &Axis::c);
}

void Geometry::attach_scale_a(const Array& scales) {
  const bool is_vector = scales.rank() <= 1;
  const Dimension values = scales.from_end(is_vector ? 0 : 1);
  const bool is_column = is_vector || scales.from_end(0).size == 1;
  rows.scale_a = broadcast_stride(values);
  if (is_column && (values.size == 1 || values.size == rows.size) &&
      attach_batch(scales, &Axis::scale_a)) {
    return;
  }

  // Rows are counted in floating point, since a broadcast batch can pass any integer's range.
  auto all_rows = static_cast<double>(rows.size);
  for (const Axis& axis : loops) all_rows *= static_cast<double>(axis.size);
  if (!is_column || scales.rank() > 2 || static_cast<double>(values.size) != all_rows) {
    reject(describe(scales), "; it must have one value, or one for each of the ", rows.size,
           " rows, as [M] or [..., M, 1]");
  }
  std::int64_t stride = rows.scale_a * rows.size;
  for (std::size_t i = loops.size(); i > 0; --i) {
    loops[i - 1].scale_a = std::exchange(stride, stride * loops[i - 1].size);
  }
}

void Geometry::attach_scale_b(const Array& scales) {
  Dimension values = scales.from_end(0);
  Dimension across = scales.from_end(1);
  if (form == Form::linear && values.size == 1) std::swap(values, across);
  cols.scale_b = broadcast_stride(values);
  if (across.size != 1 || (values.size != 1 && values.size != cols.size) ||
      !attach_batch(scales, &Axis::scale_b)) {
    reject(describe(scales), "; it must have one value, or one for each of the ", cols.size,
           " columns, as [N] or [..., 1, N]");
  }
}

bool Geometry::attach_batch(const Array& array, std::int64_t Axis::* stride) {
  for (std::size_t i = 0; i + 2 < array.rank(); ++i) {
    const Dimension dimension = array.from_end(i + 2);
    if (dimension.size == 1) continue;
    if (i >= loops.size() || dimension.size != loops[loops.size() - 1 - i].size) return false;
    loops[loops.size() - 1 - i].*stride = dimension.stride;
  }
  return true;
}

void Geometry::attach_d(const Array& d) {
  if (!std::ranges::equal(d.dimensions, shape_, {}, &Dimension::size)) {
    reject(describe(d), ", but the result has shape ", describe(shape_));
  }
  attach(d, &Axis::d);
}

void Geometry::attach(const Array& array, std::int64_t Axis::* stride) {
  std::size_t next = 0;
  const auto take = [&](Axis& axis) {
    const Dimension dimension = array.from_end(next++);
    axis.*stride = dimension.size == axis.size ? dimension.stride : 0;
  };
  if (has_cols_) take(cols);
  if (has_rows_) take(rows);
  for (std::size_t i = loops.size(); i > 0; --i) take(loops[i - 1]);
}

Vector Geometry::bias_view(const Array& bias) const {
  const Dimension values = bias.from_end(0);
  bool fits = (values.size == cols.size || values.size == 1) &&
              bias.rank() <= std::max<std::size_t>(shape_.size(), 1);
  for (std::size_t i = 1; i < bias.rank(); ++i) fits = fits && bias.from_end(i).size == 1;
  if (!fits) {
    reject(describe(bias), "; it must have one value for each of the ", cols.size, " columns");
  }
  return {bias.data, bias.dtype, cols.size, broadcast_stride(values), bias.device};
}

void Geometry::fold() {
  if (loops.empty()) return;
  if (std::ranges::find(shape_, 0) != shape_.end()) {
    // One empty call still checks the arguments.
    loops.clear();
    batch.size = 0;
    return;
  }
  std::erase_if(loops, [](const Axis& axis) { return axis.size == 1; });
  while (!loops.empty() && loops.back().b == 0 && loops.back().scale_b == 0 &&
         absorb(rows, loops.back())) {
    loops.pop_back();
  }
  if (loops.empty()) return;

  for (std::size_t i = loops.size() - 1; i > 0; --i) {
    if (absorb(loops[i], loops[i - 1])) loops.erase(loops.begin() + static_cast<long>(i) - 1);
  }
  // The library's scales are the same for every matrix of its batch.
  const auto batchable_size = [](const Axis& axis) {
    return axis.scale_a == 0 && axis.scale_b == 0 ? axis.size : 0;
  };
  const auto longest = std::ranges::max_element(loops, {}, batchable_size);
  if (batchable_size(*longest) == 0) return;
  batch = *longest;
  loops.erase(longest);
}

bool Geometry::c_follows_d() const {
  const auto same = [](const Axis& axis) { return axis.size == 1 || axis.c == axis.d; };
  return same(rows) && same(cols) && same(batch) && std::ranges::all_of(loops, same);
}

}  // namespace tilewright::python
