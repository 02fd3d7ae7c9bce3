// Waiting for the GPU, without waiting for ever.
#pragma once

#include <functional>
#include <string>

#include "support/gpu.hpp"

namespace tilewright::test {

/// Waits for the stream. A kernel that faults or hangs takes the GPU from all later tests, so this
/// then prints `describe_work()` and ends the program.
void finish(cudaStream_t stream = thread_stream(),
            const std::function<std::string()>& describe_work = {});

}  // namespace tilewright::test
