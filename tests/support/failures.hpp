// Which families have gone wrong in the running test. A test that tries many products then
// describes one failure of each family, and goes on with the others.
#pragma once

#include <string_view>

namespace tilewright::test {

void note_failure_of(std::string_view kernel);

[[nodiscard]] bool family_has_failed(std::string_view kernel);

}  // namespace tilewright::test
