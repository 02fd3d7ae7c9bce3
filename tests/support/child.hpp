// For what a process does only once: its first call, and reading its environment.
#pragma once

#include <functional>

namespace tilewright::test {

/// Runs `body` in a fresh copy of this program. Its failures are the current test's.
void in_child_process(const std::function<void()>& body);

/// The same, with one environment variable set.
void in_child_process(const char* variable, const char* value, const std::function<void()>& body);

}  // namespace tilewright::test
