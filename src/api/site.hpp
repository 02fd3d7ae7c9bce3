// What the calls that pack, load and unpack a weight share, whatever its format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "api/locate.hpp"
#include "core/message.hpp"
#include "runtime/device.hpp"
#include "runtime/launch.hpp"
#include "runtime/mailbox.hpp"

namespace tilewright {

struct NamedView {
  std::string_view name;
  Matrix view;
};

/// The bytes of a packed weight.
inline NamedView bytes_named(std::string_view name, const void* data, std::size_t size,
                             Device device) {
  if (data == nullptr && size > 0) reject(name, " has a size, but its pointer is null");
  if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0)
    reject(name, " must be aligned to 16 bytes");
  return {name, row_major(data, e4m3, 1, static_cast<std::int64_t>(size)).on(device)};
}

/// The part of `storage` that a weight will take. `weight` describes that.
inline NamedView storage_for(std::string_view weight, std::size_t bytes,
                             std::span<std::byte> storage, Device device) {
  if (storage.size() < bytes) {
    reject("the storage is too small: it has ", storage.size(), " bytes, and ", weight, " takes ",
           bytes);
  }
  return bytes_named("the storage", storage.data(), bytes, device);
}

/// Where a call runs. It keeps a GPU current while it lives.
class Site {
 public:
  Site(const std::vector<NamedView>& views, Stream stream) : device_(locate(Views{views}, stream)) {
    if (is_host()) return;
    context_ = {&runtime::properties_of(device_.index), device_.index, stream};
    scope_.emplace(device_.index, stream);
  }

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool is_host() const { return device_.kind == Device::Kind::host; }
  [[nodiscard]] const LaunchContext& context() const { return context_; }

  void refuse_capture(std::string_view function) const {
    if (is_host() || !runtime::is_capturing(context_.stream)) return;
    reject(function, " waits for the result of its checks, so a graph cannot capture it: ",
           "call it before the capture begins");
  }

  /// A view's device is taken on trust, but these calls can afford to ask the driver.
  void require_owner(const NamedView& argument) const {
    if (is_host() || is_empty(argument.view)) return;
    if (runtime::owner_of(argument.view.data) != device_.index) {
      reject(argument.name, " must be memory of ", name_of(device_));
    }
  }

  /// Between the host and here, either way. It waits for the stream.
  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes == 0) return;
    if (is_host()) {
      std::memcpy(to, from, bytes);
    } else {
      runtime::copy_to_host(to, from, bytes, context_.stream);
    }
  }

  void clear(void* data, std::size_t bytes) const {
    if (bytes == 0) return;
    if (is_host()) {
      std::memset(data, 0, bytes);
    } else {
      runtime::clear(data, bytes, context_.stream);
    }
  }

 private:
  struct Views {
    void for_each_operand(auto&& visit) const {
      for (const auto& [name, view] : all) visit(name, view);
    }

    std::span<const NamedView> all;
  };

  Device device_;
  LaunchContext context_;
  std::optional<runtime::DeviceScope> scope_;
};

}  // namespace tilewright
