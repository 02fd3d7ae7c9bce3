// What the stored forms of all packed weights share.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "core/message.hpp"

namespace tilewright {

static_assert(std::endian::native == std::endian::little);

/// What the `index`-th 32-bit word of a run adds to the run's checksum. Terms may be added in any
/// order, and a word in parts. Their odd factors differ, so no two flipped bits cancel.
[[nodiscard]] constexpr std::uint64_t checksum_term(std::uint32_t index, std::uint32_t word) {
  return std::uint64_t{word} * (2 * index + 1);
}

// A header is an 8-byte `magic`, a 32-bit `version`, the format's own fields, the `checksum` of all
// those, and `zeros`. One that is made by default has the right magic and version.

template <class Header>
[[nodiscard]] std::uint64_t header_checksum(const Header& header) {
  const auto words = std::bit_cast<std::array<std::uint32_t, sizeof(Header) / 4>>(header);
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

/// All but the format's own fields. `header` holds as much of `size` stored bytes as fits.
template <class Header>
void check_header(const Header& header, std::size_t size) {
  constexpr Header expected{};
  constexpr std::size_t fields = sizeof(header.magic) + sizeof(header.version);
  if (size >= sizeof(header.magic) && header.magic != expected.magic) {
    reject("this is no packed weight: its first 8 bytes are not \"",
           std::string_view(expected.magic.data(), expected.magic.size()), "\"");
  }
  // A later version may change all that follows its number, so that is read first.
  if (size >= fields && header.version != expected.version) {
    reject("the packed weight has format version ", header.version,
           ", but this release of Tilewright reads only version ", expected.version);
  }
  if (size < sizeof(Header)) {
    reject("the packed weight is truncated: it has ", size, " bytes, and its header alone takes ",
           sizeof(Header));
  }
  if (header.checksum != header_checksum(header)) {
    reject_header("the type and sizes in bytes ", fields, " to ", offsetof(Header, checksum) - 1,
                  " do not match their checksum");
  }
  for (std::size_t i = 0; i < header.zeros.size(); ++i) {
    if (header.zeros[i] != 0) reject_header("byte ", offsetof(Header, zeros) + i, " is not zero");
  }
}

/// `weight` describes what the header promises.
inline void check_stored_size(std::size_t size, std::int64_t needed, std::string_view weight) {
  if (std::cmp_equal(size, needed)) return;
  reject("the packed weight is ", std::cmp_less(size, needed) ? "truncated" : "too long",
         ": it has ", size, " bytes, but ", weight, " takes ", needed);
}

}  // namespace tilewright
