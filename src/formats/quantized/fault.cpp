#include "formats/quantized/fault.hpp"

#include <algorithm>
#include <string>

#include "core/message.hpp"
#include "formats/quantized/rounding.hpp"

namespace tilewright::quantized {

std::string describe(const Fault& fault, const Job& job) {
  using enum Fault::Kind;
  const Brick& brick = job.brick;
  const std::string corrupt = "the packed weight is corrupt: ";
  if (fault.kind == checksum) {
    const std::int64_t start = Layout::bricks + fault.row * Layout::page_bytes;
    return concat(corrupt, "bytes ", start, " to ",
                  std::min(start + Layout::page_bytes, job.layout.checksums) - 1,
                  " do not match their checksum at byte ", job.layout.checksums + fault.row * 8);
  }

  const std::string row =
      concat(job.shape.experts ? concat("expert ", fault.row / job.padded_rows(), ", ") : "",
             "row ", fault.row % job.padded_rows());
  const std::string element = concat(row, ", column ", fault.col);
  const std::string stored = concat(row, ", stored column ", fault.col);
  const std::string group = concat(row, ", group ", fault.col);
  const std::string range =
      concat(" is over ", largest_code(brick.format), ", the largest of ", name_of(brick.format));
  switch (fault.kind) {
    case not_finite:
      return concat("weight is NaN or infinite at ", element, ", so it cannot be quantised");
    case too_large:
      return concat("weight is too large at ", element, ": ", name_of(brick.format), " with ",
                    name_of(brick.scale_dtype), " scales reaches ", largest_weight(brick));
    case code:
      return concat("the code of ", element, is_fp8(brick.format) ? " is NaN" : range);
    case scale:
      return concat("the scale of ", group, " is NaN or infinite",
                    is_integer(brick.format) ? ", or has a magnitude of 2^119 or more" : "");
    case zero_point:
      return concat("the zero point of ", group, range);
    case global_scale:
      return concat("the global scale of ", row, " is NaN or infinite");
    case stored_code:
      return concat(corrupt, "the code of ", stored, " is NaN");
    case stored_scale:
      return concat(corrupt, "the scale or zero point of ", stored,
                    " is out of range, or is not that of its group");
    case padding:
      return concat(corrupt, "the padding of ", stored, " has been changed");
    default:
      return concat(corrupt, "the scale or headroom of ", row, " is not valid");
  }
}

}  // namespace tilewright::quantized
