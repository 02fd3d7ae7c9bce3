// What the Python package asks about CUDA graphs. Like inspect.hpp, this is not installed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tilewright/export.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright::inspect {

/// A number that is unique to the capture that `stream` is in, if it is in one.
[[nodiscard]] TILEWRIGHT_API std::optional<std::uint64_t> capture_of(int device, Stream stream);

/// The graph that `stream` is capturing, and all that is made from it, become owners of `object`.
/// The last of them lets go on a thread of CUDA's, where no CUDA call may be made.
TILEWRIGHT_API void share_with_graph(int device, Stream stream, std::shared_ptr<void> object);

}  // namespace tilewright::inspect
