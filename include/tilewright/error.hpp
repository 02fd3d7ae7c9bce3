#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "tilewright/export.hpp"

namespace tilewright {

/// What every failure throws. Arguments are checked before any output is written.
class TILEWRIGHT_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    invalid_argument,  ///< The message names the argument and the rule that it breaks.
    out_of_memory,
    device,  ///< No usable GPU, or the CUDA runtime failed.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace tilewright
