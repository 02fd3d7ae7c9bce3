#pragma once

#include <stdexcept>

namespace tilewright::cli {

/// A request that cannot be run as given. The program exits with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace tilewright::cli
