// Which device a call runs on.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/call.hpp"
#include "core/message.hpp"
#include "runtime/device.hpp"

namespace tilewright {

[[nodiscard]] inline std::string name_of(Device device) {
  if (device.kind == Device::Kind::host) return "the host";
  return device.index < 0 ? "a GPU" : concat("GPU ", device.index);
}

/// The device that all the operands are on. If none of them can tell which GPU, the current one.
[[nodiscard]] Device locate(const auto& call, Stream stream) {
  Device common;
  std::string_view witness;
  const auto require_same = [&](std::string_view name, Device device) {
    const bool are_known = common.index >= 0 && device.index >= 0;
    if (!witness.empty() &&
        (device.kind != common.kind || (are_known && device.index != common.index))) {
      reject("devices do not match: ", witness, " is on ", name_of(common), ", but ", name,
             " is on ", name_of(device));
    }
    if (witness.empty() || (common.index < 0 && device.index >= 0)) {
      common = device;
      witness = name;
    }
  };
  call.for_each_operand(
      [&](std::string_view name, const Matrix& view) { require_same(name, view.device); });
  if (common.kind == Device::Kind::host) return common;

  call.for_each_operand([&](std::string_view name, const Matrix& view) {
    if (view.device.index >= 0 || is_empty(view)) return;
    const std::optional<int> owner = runtime::owner_of(view.data);
    if (!owner) {
      // Memory that a graph allocates belongs to no GPU until the graph runs.
      if (runtime::is_capturing(stream)) return;
      reject(name, " is a view of GPU memory, but points to host memory: ",
             "mark host views with .on(tilewright::host)");
    }
    require_same(name, gpu(*owner));
  });
  return common.index < 0 ? gpu(runtime::current_device().value_or(0)) : common;
}

/// A span does not say where it lives, and a kernel that is handed host memory ends the context.
inline void require_workspace_on(int device, const void* workspace, Stream stream) {
  const std::optional<int> owner = runtime::owner_of(workspace);
  if (owner ? *owner != device : !runtime::is_capturing(stream)) {
    reject("the workspace must be memory of GPU ", device, ", like the operands");
  }
}

}  // namespace tilewright
