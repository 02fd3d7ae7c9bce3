#include "formats/sparse/fault.hpp"

#include <algorithm>
#include <string>

#include "core/message.hpp"

namespace tilewright::sparse {

std::string describe(const Fault& fault, const Job& job) {
  const auto [kind, row, col] = fault;
  const auto group = [&](std::int64_t end) {
    return concat("row ", fault.row, ", columns ", fault.col, " to ", end - 1);
  };
  if (kind == Fault::Kind::too_dense) {
    return concat("weight is not 2:4: ", group(std::min(col + group_cols, job.source.cols)),
                  " hold more than two non-zeros; prune it first");
  }
  const Sections& sections = job.sections;
  const std::string start = "the packed weight is corrupt: ";
  if (kind == Fault::Kind::checksum) {
    const std::int64_t strip = row / Brick::rows;
    return concat(start, "rows ", strip * Brick::rows, " to ", std::min(row, job.source.rows - 1),
                  ", in bytes ", sections.strip_offset(strip), " to ",
                  sections.strip_offset(strip + 1) - 1, ", do not match their checksum at byte ",
                  sections.checksum_offset(strip));
  }
  if (kind == Fault::Kind::padding) {
    return concat(start, "the padding of ", group(col + group_cols), ", past the edge of a ",
                  job.source.rows, "x", job.source.cols, " weight, has been changed");
  }
  const Brick brick = sections.bricks.brick;
  const int nibble = brick.nibble_index(static_cast<int>(row % Brick::rows),
                                        static_cast<int>(col % brick.cols() / group_cols));
  return concat(
      start, "the metadata of ", group(col + group_cols), ", at byte ",
      header_bytes + sections.bricks.offset_of(row, col) + Brick::value_bytes + nibble / 2,
      ", is not valid");
}

}  // namespace tilewright::sparse
