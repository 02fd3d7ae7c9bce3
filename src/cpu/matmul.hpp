#pragma once

#include "core/problem.hpp"

namespace tilewright::cpu {

/// Runs a product on host memory, on as many threads as its size is worth.
void matmul(const Product& product);

}  // namespace tilewright::cpu
