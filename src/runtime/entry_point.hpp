// Kernels as the runtime knows them, for reports of their resources.
#pragma once

#include <string>

namespace tilewright {

struct EntryPoint {
  std::string name;
  const void* function = nullptr;
  int threads = 0;
  int shared_bytes = 0;  ///< Of a block, if the function does not declare all of them itself.
  int min_architecture = 0;
};

struct Resources {
  int registers = 0;      ///< A thread.
  int shared_bytes = 0;   ///< A block.
  int local_bytes = 0;    ///< A thread: its spills and its stack.
  int blocks_per_sm = 0;  ///< That can be resident at once.
};

}  // namespace tilewright
