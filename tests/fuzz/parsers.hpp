// Each subject feeds a parser damaged inputs. The parser must refuse an input with its own kind of
// error, or give something that the code behind it can use.
#pragma once

#include <optional>
#include <string>
#include <type_traits>

#include "stress/campaign.hpp"

namespace tilewright::test {

[[nodiscard]] Subject fuzz_shapes();
[[nodiscard]] Subject fuzz_shape_files();
[[nodiscard]] Subject fuzz_measurements();
[[nodiscard]] Subject fuzz_profiles();
[[nodiscard]] Subject fuzz_quantized_weights();
[[nodiscard]] Subject fuzz_weights();

/// What `parse` gives, unless it throws a `Refusal`, whose message must mention `place`.
template <typename Refusal, typename Parse>
[[nodiscard]] std::optional<std::invoke_result_t<Parse>> accepted(Case& call,
                                                                  const std::string& place,
                                                                  const Parse& parse) {
  try {
    call.kind = "accepted";
    return parse();
  } catch (const Refusal& error) {
    call.kind = "refused";
    const std::string message = error.what();
    call.note(message + '\n');
    expect(message.find(place) != std::string::npos, "a refusal mentions '" + place + "'");
    return std::nullopt;
  }
}

}  // namespace tilewright::test
