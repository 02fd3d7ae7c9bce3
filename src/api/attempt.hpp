// Products for a caller with its own allocator. Asking for the workspace first would check and plan
// every call twice, though most need none. Like inspect.hpp, this is not installed.
#pragma once

#include <cstddef>

#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::attempt {

// Each runs the product and returns 0, or only returns the size of the workspace that it lacks.

[[nodiscard]] TILEWRIGHT_API std::size_t matmul(const Matrix& a, const Matrix& b, const Matrix& d,
                                                const Options& options);
[[nodiscard]] TILEWRIGHT_API std::size_t linear(const Matrix& x, const Matrix& weight,
                                                const Matrix& y, const Options& options);
[[nodiscard]] TILEWRIGHT_API std::size_t linear(const Matrix& x, const sparse::Weight& weight,
                                                const Matrix& y, const Options& options);

}  // namespace tilewright::attempt
