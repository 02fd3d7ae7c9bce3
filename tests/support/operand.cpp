#include "support/operand.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/dtype.hpp"
#include "support/elements.hpp"

namespace tilewright::test {
namespace {

std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

Matrix lay_out(DType dtype, Shape shape, const Layout& layout) {
  const std::int64_t height = shape.rows * std::max(std::abs(layout.row_step), 1);
  const std::int64_t width = shape.cols * std::max(std::abs(layout.col_step), 1);
  const bool in_rows = layout.order == Order::rows;
  const std::int64_t unit = layout.packed ? 1 : 16 / size_of(dtype);
  const std::int64_t leading = round_up(in_rows ? width : height, unit) + layout.pad;
  return {.dtype = dtype,
          .rows = shape.rows,
          .cols = shape.cols,
          .row_stride = (in_rows ? leading : 1) * layout.row_step,
          .col_stride = (in_rows ? 1 : leading) * layout.col_step,
          .batch = layout.shared ? 1 : shape.batch,
          .batch_stride = (((in_rows ? height : width) * leading) + layout.gap) * layout.batch_step,
          .is_constant = layout.constant};
}

// Allocates all that the strides reach, between guard bands, and points the view into it.
Memory allocate(Matrix& view, std::int64_t offset, bool tight) {
  std::int64_t below = offset;
  std::int64_t above = 1;
  for (const auto& [size, stride] :
       {std::pair(view.batch, view.batch_stride), std::pair(view.rows, view.row_stride),
        std::pair(view.cols, view.col_stride)}) {
    (stride < 0 ? below : above) += std::max<std::int64_t>(size - 1, 0) * std::abs(stride);
  }
  // Wide enough to hold a row or column too many, unless that is vast.
  const std::int64_t line = std::max(std::abs(view.row_stride), std::abs(view.col_stride));
  const std::int64_t guard = tight ? 0 : round_up(std::min<std::int64_t>(line, 1 << 18) + 512, 256);
  const int size = size_of(view.dtype);
  Memory memory(view.device, (guard + below + above + guard) * size,
                tight ? Memory::Source::driver : Memory::Source::pool);
  view.data = memory.data() + ((guard + below) * size);
  return memory;
}

}  // namespace

Operand::Operand(Device device, DType dtype, Shape shape, const Layout& layout, bool tight)
    : view_(lay_out(dtype, shape, layout).on(device)),
      memory_(allocate(view_, layout.offset, tight)) {
  set_bytes(device, bytes(), blank_byte);
}

std::string Operand::written() const {
  const int size = size_of(view_.dtype);
  const Matrix all = row_major(memory_.data(), view_.dtype, 1, std::ssize(bytes()) / size);
  const std::string faults = written_elements(all.on(view_.device));
  if (faults.empty()) return {};
  const auto origin = (static_cast<const std::byte*>(view_.data) - memory_.data()) / size;
  return "in an allocation whose element " + std::to_string(origin) + " starts the view, " + faults;
}

std::string Operand::wipe() const {
  blank(view_);
  std::string strays = written();
  if (!strays.empty()) set_bytes(view_.device, bytes(), blank_byte);
  return strays;
}

}  // namespace tilewright::test
