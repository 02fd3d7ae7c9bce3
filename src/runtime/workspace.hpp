#pragma once

#include <cstddef>

#include "tilewright/matmul.hpp"

namespace tilewright::runtime {

/// Scratch memory that is allocated and freed in stream order, and so belongs to one call. Under
/// capture it belongs to the graph.
class Workspace {
 public:
  Workspace(std::size_t bytes, int device, Stream stream);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

 private:
  void* data_ = nullptr;
  Stream stream_;
};

}  // namespace tilewright::runtime
