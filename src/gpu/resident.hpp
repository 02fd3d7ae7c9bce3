#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tilewright::runtime {

/// A lasting copy of a host array on the current GPU, which any stream may use at once. Making it
/// waits for none of the caller's work, and disturbs no capture.
class Resident {
 public:
  template <class T>
  explicit Resident(std::span<const T> values) : Resident(values.data(), values.size_bytes()) {}

  template <class T>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(data_.get());
  }

 private:
  struct Free {
    void operator()(void* data) const;

    std::uint64_t allocation;
  };

  Resident(const void* from, std::size_t bytes);

  std::unique_ptr<void, Free> data_;
};

}  // namespace tilewright::runtime
