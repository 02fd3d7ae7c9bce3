#include "calls.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "api/internal.hpp"

namespace tilewright::python {
namespace {

/// Where one call's operands start, in elements.
struct Offsets {
  std::int64_t a = 0;
  std::int64_t b = 0;
  std::int64_t c = 0;
  std::int64_t d = 0;
  std::int64_t scale_a = 0;
  std::int64_t scale_b = 0;
};

template <class Visit>
void for_each_index(std::span<const Axis> loops, const Visit& visit, Offsets at = {}) {
  if (loops.empty()) {
    visit(at);
    return;
  }
  const auto [size, a, b, c, d, scale_a, scale_b] = loops.front();
  for (std::int64_t i = 0; i < size; ++i) {
    for_each_index(loops.subspan(1), visit,
                   {at.a + i * a, at.b + i * b, at.c + i * c, at.d + i * d,
                    at.scale_a + i * scale_a, at.scale_b + i * scale_b});
  }
}

/// The library's arguments for one call.
struct Views {
  Views(const Calls& calls, const Offsets& at)
      : form(calls.geometry.form),
        packed(calls.b.is_packed ? &calls.b : nullptr),
        options(calls.options) {
    const Geometry& axes = calls.geometry;
    const auto view = [&](const Array& array, std::int64_t offset, std::int64_t Axis::* stride,
                          const Axis& rows, const Axis& cols) {
      return Matrix{.data = array.data + offset * size_of(array.dtype),
                    .dtype = array.dtype,
                    .rows = rows.size,
                    .cols = cols.size,
                    .row_stride = rows.*stride,
                    .col_stride = cols.*stride,
                    .batch = axes.batch.size,
                    .batch_stride = axes.batch.*stride,
                    .device = array.device,
                    .is_constant = array.is_constant};
    };
    a = view(calls.a, at.a, &Axis::a, axes.rows, axes.depth);
    b = view(calls.b, at.b, &Axis::b, axes.depth, axes.cols);
    d = view(calls.d, at.d, &Axis::d, axes.rows, axes.cols);
    if (calls.c != nullptr) options.c = view(*calls.c, at.c, &Axis::c, axes.rows, axes.cols);

    const auto scales = [](const Array& array, std::int64_t offset, std::int64_t count,
                           std::int64_t stride) {
      return Vector{array.data + offset * size_of(array.dtype), array.dtype, count, stride,
                    array.device};
    };
    // The scales of an empty batch may be empty too, and have no memory.
    if (calls.scale_a != nullptr && calls.scale_a->data != nullptr) {
      options.scale_a = scales(*calls.scale_a, at.scale_a, axes.rows.size, axes.rows.scale_a);
    }
    if (calls.scale_b != nullptr && calls.scale_b->data != nullptr) {
      options.scale_b = scales(*calls.scale_b, at.scale_b, axes.cols.size, axes.cols.scale_b);
    }
  }

  void run() const {
    if (packed != nullptr) {
      visit_packed(*packed, [&](const auto& weight) { linear(a, weight, d, options); });
    } else if (form == Form::linear) {
      linear(a, b.transposed(), d, options);
    } else {
      matmul(a, b, d, options);
    }
  }

  [[nodiscard]] std::size_t attempt() const {
    const auto attempt = [&](const auto& weight) { return attempt::linear(a, weight, d, options); };
    if (packed != nullptr) return visit_packed(*packed, attempt);
    if (form == Form::linear) return attempt(b.transposed());
    return attempt::matmul(a, b, d, options);
  }

  [[nodiscard]] std::size_t check() const {
    const auto bytes = [&](const auto& other) { return workspace_bytes(a, other, d, options); };
    if (packed != nullptr) return visit_packed(*packed, bytes);
    try {
      return bytes(b);
    } catch (const Error& error) {
      // `linear` is refused alike, and its message calls the operands x and weight.
      if (form == Form::linear && error.kind() == Error::Kind::invalid_argument) run();
      throw;
    }
  }

  Form form;
  const Array* packed;  ///< `b`, if it is.
  Options options;
  Matrix a, b, d;
};

/// The library finds overlap within a call. This finds it between two calls of a loop.
void check_across_calls(const Calls& calls) {
  const auto& [geometry, a, b, c, scale_a, scale_b, d, options] = calls;
  const Footprint output{d.data, d.dtype, d.dimensions};
  if (overlaps_itself(output)) {
    reject("the output overlaps itself: its strides give two elements one address");
  }
  const bool in_place =
      c != nullptr && c->data == d.data && c->dtype == d.dtype && geometry.c_follows_d();
  const Array* other_c = in_place || options.beta == 0 ? nullptr : c;
  for (const Array* input : {&a, &b, other_c, scale_a, scale_b}) {
    // Every call reads all of a packed weight, so the library has seen to that.
    if (input == nullptr || input->is_packed || input->is_empty()) continue;
    if (overlaps({input->data, input->dtype, input->dimensions}, output)) {
      reject("the output overlaps ", input->name, input == c ? " without being the same view" : "");
    }
  }
}

}  // namespace

std::size_t Calls::attempt() const {
  if (geometry.loops.empty()) return Views(*this, {}).attempt();
  // No call may be refused after another has written.
  std::size_t bytes = 0;
  for_each_index(geometry.loops,
                 [&](const Offsets& at) { bytes = std::max(bytes, Views(*this, at).check()); });
  check_across_calls(*this);
  if (bytes == 0) run();
  return bytes;
}

void Calls::run() const {
  for_each_index(geometry.loops, [&](const Offsets& at) { Views(*this, at).run(); });
}

}  // namespace tilewright::python
