#include "support/child.hpp"

#include <gtest/gtest.h>

#include <cstdlib>
#include <exception>
#include <iostream>
#include <optional>
#include <string>

namespace tilewright::test {
namespace {

// GoogleTest shows a child's standard error, but not its results.
[[noreturn]] void run_and_exit(const std::function<void()>& body) {
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  const testing::TestResult& result =
      *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  std::_Exit(result.Failed() ? EXIT_FAILURE : EXIT_SUCCESS);
}

}  // namespace

void in_child_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // Executes the program anew, not just forks.
  EXPECT_EXIT(run_and_exit(body), testing::ExitedWithCode(EXIT_SUCCESS), "");
}

void in_child_process(const char* variable, const char* value, const std::function<void()>& body) {
  std::optional<std::string> before;
  if (const char* text = std::getenv(variable)) before = text;
  setenv(variable, value, 1);
  in_child_process(body);
  if (before) {
    setenv(variable, before->c_str(), 1);
  } else {
    unsetenv(variable);
  }
}

}  // namespace tilewright::test
