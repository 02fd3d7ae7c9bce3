// The end of a call's path: the device, the workspace and the launch.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <optional>
#include <span>

#include "api/locate.hpp"
#include "api/prepare.hpp"
#include "runtime/device.hpp"
#include "runtime/launch.hpp"
#include "runtime/workspace.hpp"

namespace tilewright {

/// Makes the target's GPU current, and holds the workspace, while a call launches its kernels.
class LaunchScope {
 public:
  struct Needs {
    std::size_t workspace_bytes = 0;
    bool is_confined = false;
  };

  /// It allocates unless the caller has `given` a workspace. `user()` names what needs that.
  LaunchScope(const Target& target, Needs needs, std::span<std::byte> given, const auto& user)
      : context_{target.profile, target.device, target.stream, given.data()} {
    const std::size_t bytes = needs.workspace_bytes;
    const bool is_gpu = target.profile->is_gpu();
    // The caller may have sized its workspace for the whole GPU, by asking with another stream.
    const bool allocates = given.empty() || (needs.is_confined && given.size() < bytes);
    if (bytes > 0 && !allocates) {
      if (given.size() < bytes) {
        reject("the workspace is too small: it has ", given.size(), " bytes, and ", user(),
               " needs ", bytes);
      }
      if (is_gpu) require_workspace_on(target.device, given.data(), target.stream);
    }
    if (is_gpu) device_.emplace(target.device, target.stream);
    if (bytes == 0 || !allocates) return;
    if (is_gpu) {
      context_.workspace = on_gpu_.emplace(bytes, target.device, target.stream).data();
    } else {
      on_host_.reset(new (std::nothrow) std::byte[bytes]);
      if (!on_host_) {
        throw Error(Error::Kind::out_of_memory,
                    concat("could not allocate a workspace of ", bytes, " bytes"));
      }
      context_.workspace = on_host_.get();
    }
  }

  [[nodiscard]] const LaunchContext& context() const { return context_; }

 private:
  LaunchContext context_;
  std::optional<runtime::DeviceScope> device_;
  std::optional<runtime::Workspace> on_gpu_;
  std::unique_ptr<std::byte[]> on_host_;  // NOLINT(*-c-arrays): it is left uninitialised.
};

/// With any repacking, and with the sides in the configuration's order.
void launch(const Config& config, const Product& product, const LaunchContext& context);

}  // namespace tilewright
