#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "tilewright/matmul.hpp"

namespace tilewright::runtime {

/// Lasting memory for the current GPU, which any stream may use at once. Adding to it waits for
/// none of the caller's work, and disturbs no capture. It outlives the work that uses it.
class Resident {
 public:
  Resident();
  ~Resident();
  Resident(const Resident&) = delete;
  Resident& operator=(const Resident&) = delete;

  /// A copy in the GPU's memory.
  template <class T>
  [[nodiscard]] T* copy(std::span<const T> values) {
    return static_cast<T*>(copy_bytes(values.data(), values.size_bytes()));
  }

  /// A new object in host memory that the GPU can reach.
  template <class T>
  [[nodiscard]] T* pinned() {
    return new (pinned_bytes(sizeof(T))) T();
  }

  /// Whether the memory has gone with its context, as in a reset.
  [[nodiscard]] bool is_lost() const;

  /// Makes the graph that `stream` is capturing an owner too.
  void share_with_graph(Stream stream) const;

  struct Block;

 private:
  void* copy_bytes(const void* from, std::size_t bytes);
  void* pinned_bytes(std::size_t bytes);

  std::shared_ptr<std::vector<Block>> blocks_;
};

}  // namespace tilewright::runtime
