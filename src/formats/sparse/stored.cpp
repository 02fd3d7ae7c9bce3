#include "formats/sparse/stored.hpp"

#include <algorithm>
#include <utility>

#include "core/message.hpp"
#include "core/validate.hpp"
#include "formats/sparse/format.hpp"

namespace tilewright::sparse {
namespace {

constexpr std::array magic{'T', 'W', 'S', 'P', 'A', 'R', 'S', 'E'};

/// The header numbers these from 1.
constexpr std::array stored_types{f16, bf16, e4m3};

std::uint64_t checksum_of(const Header& header) {
  const auto words = std::bit_cast<std::array<std::uint32_t, header_bytes / 4>>(header);
  std::uint64_t sum = 0;
  for (std::uint32_t i = 0; i < offsetof(Header, checksum) / 4; ++i) {
    sum += checksum_term(i, words[i]);
  }
  return sum;
}

template <class... Parts>
[[noreturn]] void reject_header(const Parts&... parts) {
  reject("the packed weight's header is corrupt: ", parts...);
}

void check_header(const Header& header, std::size_t size) {
  if (size >= magic.size() && header.magic != magic) {
    reject("this is no packed weight: its first 8 bytes are not \"TWSPARSE\"");
  }
  // A later version may change all that follows its number, so that is read first.
  if (size >= offsetof(Header, type) && header.version != format_version) {
    reject("the packed weight has format version ", header.version,
           ", but this release of Tilewright reads only version ", format_version);
  }
  if (size < header_bytes) {
    reject("the packed weight is truncated: it has ", size, " bytes, and its header alone takes ",
           header_bytes);
  }
  if (header.checksum != checksum_of(header)) {
    reject_header("the type and sizes in bytes 12 to 31 do not match their checksum");
  }
  if (header.type < 1 || header.type > stored_types.size()) {
    reject_header("bytes 12 to 15 name an unknown type, ", header.type);
  }
  for (std::size_t i = 0; i < header.zeros.size(); ++i) {
    if (header.zeros[i] != 0) reject_header("byte ", offsetof(Header, zeros) + i, " is not zero");
  }
}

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

Header header_of(const Matrix& weight) {
  const auto type = std::ranges::find(stored_types, weight.dtype) - stored_types.begin() + 1;
  Header header{magic, format_version, static_cast<std::uint32_t>(type), weight.rows, weight.cols};
  header.checksum = checksum_of(header);
  return header;
}

Matrix read_header(const Header& header, std::size_t size) {
  check_header(header, size);
  const Matrix weight = row_major(nullptr, stored_types[header.type - 1], header.rows, header.cols);
  try {
    validate_packable(weight);
  } catch (const Error& error) {
    reject_header(error.what());
  }
  const std::int64_t needed = Sections(weight.dtype, weight.rows, weight.cols).bytes();
  if (std::cmp_not_equal(size, needed)) {
    reject("the packed weight is ", std::cmp_less(size, needed) ? "truncated" : "too long",
           ": it has ", size, " bytes, but a ", weight.rows, "x", weight.cols, " weight of ",
           name_of(weight.dtype), " takes ", needed);
  }
  return weight;
}

}  // namespace tilewright::sparse
