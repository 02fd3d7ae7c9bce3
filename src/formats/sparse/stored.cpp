#include "formats/sparse/stored.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/validate.hpp"
#include "formats/sparse/format.hpp"

namespace tilewright::sparse {
namespace {

/// The header numbers these from 1.
constexpr std::array stored_types{f16, bf16, e4m3};

}  // namespace

void validate_packable(const Matrix& weight) {
  validate_matrix("weight", weight);
  if (weight.dtype == f32) reject("weight is f32, but a 2:4 weight must be f16, bf16 or e4m3");
  if (static_cast<double>(std::max(weight.rows, weight.cols)) > max_elements) {
    reject("weight is ", weight.rows, "x", weight.cols, ": a side of over 2^52 cannot be packed");
  }
}

PackedWeight packed_weight(const Weight& weight) {
  Matrix view = strided(nullptr, weight.dtype, weight.rows, weight.cols, 0, 0).on(weight.device);
  view.is_constant = weight.is_constant;
  validate_packable(view);
  if (weight.data == nullptr) return {&Sparse::format, view, {}};
  const std::span storage(static_cast<const std::byte*>(weight.data),
                          Sections(weight.dtype, weight.rows, weight.cols).bytes());
  view.data = storage.data() + header_bytes;
  return {&Sparse::format, view, storage};
}

std::string describe(const Matrix& weight) {
  return concat("a ", weight.rows, "x", weight.cols, " weight of ", name_of(weight.dtype));
}

Header header_of(const Matrix& weight) {
  const auto type = std::ranges::find(stored_types, weight.dtype) - stored_types.begin() + 1;
  Header header{.type = static_cast<std::uint32_t>(type), .rows = weight.rows, .cols = weight.cols};
  header.checksum = header_checksum(header);
  return header;
}

Matrix read_header(const Header& header, std::size_t size) {
  check_header(header, size);
  if (header.type < 1 || header.type > stored_types.size()) {
    reject_header("bytes 12 to 15 name an unknown type, ", header.type);
  }
  const Matrix weight = row_major(nullptr, stored_types[header.type - 1], header.rows, header.cols);
  try {
    validate_packable(weight);
  } catch (const Error& error) {
    reject_header(error.what());
  }
  check_stored_size(size, Sections(weight.dtype, weight.rows, weight.cols).bytes(),
                    describe(weight));
  return weight;
}

}  // namespace tilewright::sparse
