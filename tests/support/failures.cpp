#include "support/failures.hpp"

#include <gtest/gtest.h>

#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "support/catalog.hpp"

namespace tilewright::test {
namespace {

using Failure = std::pair<const testing::TestInfo*, std::string>;

std::mutex mutex;
std::set<Failure> failures;

Failure failure_of(std::string_view kernel) {
  return {testing::UnitTest::GetInstance()->current_test_info(), family_of(kernel)};
}

}  // namespace

void note_failure_of(std::string_view kernel) {
  const std::scoped_lock lock(mutex);
  failures.insert(failure_of(kernel));
}

bool family_has_failed(std::string_view kernel) {
  const std::scoped_lock lock(mutex);
  return failures.contains(failure_of(kernel));
}

}  // namespace tilewright::test
