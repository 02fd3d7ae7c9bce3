// Memory on the GPU or the host.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "tilewright/view.hpp"

namespace tilewright::cli {

class Buffer {
 public:
  Buffer(Device device, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::span<std::byte> span() const { return {data(), size_}; }

  /// Sets every bit, which makes a NaN of every floating-point type.
  void fill_with_nan() const;

  /// Fills the buffer from the host.
  void write(const void* source) const;

  /// Copies to the host, after all earlier work.
  void read(std::size_t offset, void* destination, std::size_t bytes) const;

 private:
  Device device_;
  std::size_t size_;
  std::shared_ptr<std::byte> data_;
};

/// The bytes that can be allocated now.
[[nodiscard]] std::size_t free_memory(Device device);

}  // namespace tilewright::cli
