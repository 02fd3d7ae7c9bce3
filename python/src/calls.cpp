#include "calls.hpp"

#include <algorithm>
#include <span>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "overlap.hpp"

namespace tilewright::python {
namespace {

/// Where one call's operands start, in elements.
struct Offsets {
  std::int64_t a = 0;
  std::int64_t b = 0;
  std::int64_t c = 0;
  std::int64_t d = 0;
};

template <class Visit>
void for_each_index(std::span<const Axis> loops, const Visit& visit, Offsets at = {}) {
  if (loops.empty()) {
    visit(at);
    return;
  }
  const auto [size, a, b, c, d] = loops.front();
  for (std::int64_t i = 0; i < size; ++i) {
    for_each_index(loops.subspan(1), visit,
                   {at.a + i * a, at.b + i * b, at.c + i * c, at.d + i * d});
  }
}

/// The library's arguments for one call.
struct Views {
  Views(const Calls& calls, const Offsets& at) : form(calls.geometry.form), options(calls.options) {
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
  }

  void run() const {
    if (form == Form::linear) {
      linear(a, b.transposed(), d, options);
    } else {
      matmul(a, b, d, options);
    }
  }

  [[nodiscard]] std::size_t check() const {
    try {
      return workspace_bytes(a, b, d, options);
    } catch (const Error& error) {
      // `linear` is refused alike, and its message calls the operands x and weight.
      if (form == Form::linear && error.kind() == Error::Kind::invalid_argument) run();
      throw;
    }
  }

  Form form;
  Options options;
  Matrix a, b, d;
};

/// The library finds overlap within a call. This finds it between two calls of a loop.
void check_across_calls(const Calls& calls) {
  const auto& [geometry, a, b, c, d, options] = calls;
  if (may_overlap_itself(d)) reject("the output overlaps itself: its dimensions must nest");

  const bool in_place =
      c != nullptr && c->data == d.data && c->dtype == d.dtype && geometry.c_follows_d();
  const bool c_may_overlap = c != nullptr && options.beta != 0 && !in_place && may_overlap(*c, d);
  if (!c_may_overlap && !may_overlap(a, d) && !may_overlap(b, d)) return;

  for_each_index(geometry.loops, [&](const Offsets& writer) {
    for_each_index(geometry.loops, [&](const Offsets& reader) {
      const Views pair(calls, {reader.a, reader.b, in_place ? writer.c : reader.c, writer.d});
      if (c_may_overlap && reader.d != writer.d && pair.options.c &&
          pair.options.c->data == pair.d.data) {
        reject("the output overlaps c without being the same view");
      }
      static_cast<void>(pair.check());
    });
  });
}

}  // namespace

std::size_t Calls::check() const {
  std::size_t bytes = 0;
  for_each_index(geometry.loops,
                 [&](const Offsets& at) { bytes = std::max(bytes, Views(*this, at).check()); });
  if (!geometry.loops.empty()) check_across_calls(*this);
  return bytes;
}

void Calls::run() const {
  for_each_index(geometry.loops, [&](const Offsets& at) { Views(*this, at).run(); });
}

}  // namespace tilewright::python
