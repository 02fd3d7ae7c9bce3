// Building messages, and throwing the commonest error.
#pragma once

#include <sstream>
#include <string>

#include "tilewright/error.hpp"

namespace tilewright {

template <class... Parts>
[[nodiscard]] std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());  // Kernel names must not gain thousands separators.
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void reject(const Parts&... parts) {
  throw Error(Error::Kind::invalid_argument, concat(parts...));
}

}  // namespace tilewright
