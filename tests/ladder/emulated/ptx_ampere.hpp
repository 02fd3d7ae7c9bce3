// V08's instructions, as the PTX manual defines them.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

namespace ladder::ptx {

template <class T>
T& dynamic_shared() {
  return *reinterpret_cast<T*>(emulated::dynamic_shared().data());
}

inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<const std::byte*>(pointer) - emulated::dynamic_shared().data();
}

inline void cp_async(void* to, const void* from) {
  emulated::require((shared_address(to) | reinterpret_cast<std::uintptr_t>(from)) % 16 == 0,
                    "cp.async moves aligned vectors");
  std::memset(to, 0xFF, 16);  // It may be overwritten at any time from now on.
  emulated::defer([=] { std::memcpy(to, from, 16); });
}

inline void cp_async_commit() { emulated::commit_deferred(); }

template <int groups>
void cp_async_wait() {
  emulated::finish_deferred(groups);
}

inline void ldmatrix(std::uint32_t (&pairs)[4], const void* row, bool transposes = false) {
  emulated::require(shared_address(row) % 16 == 0, "ldmatrix reads aligned rows");
  const emulated::Offer* lanes = emulated::exchange({.pointer = row});
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int i, int j) -> std::uint32_t {
      const void* line = lanes[8 * matrix + (transposes ? j : i)].pointer;
      return static_cast<const std::uint16_t*>(line)[transposes ? i : j];
    };
    const int i = emulated::lane() / 4;
    const int j = emulated::lane() % 4 * 2;
    pairs[matrix] = at(i, j) | at(i, j + 1) << 16;
  }
}

inline void ldmatrix_transposed(std::uint32_t (&pairs)[4], const void* row) {
  ldmatrix(pairs, row, true);
}

inline void mma(float (&acc)[4], const std::uint32_t (&a)[4], const std::uint32_t* b) {
  const emulated::Offer* lanes = emulated::exchange({.words{a[0], a[1], a[2], a[3], b[0], b[1]}});
  for (int i = 0; i < 4; ++i) {
    const int row = emulated::lane() / 4 + i / 2 * 8;
    const int col = emulated::lane() % 4 * 2 + i % 2;
    for (int k = 0; k < 16; ++k) {
      const auto at = [&](int line, int word) {
        return emulated::widen(lanes[line % 8 * 4 + k % 8 / 2].words[word] >> k % 2 * 16);
      };
      acc[i] += at(row, row / 8 + k / 8 * 2) * at(col, 4 + k / 8);
    }
  }
}

}  // namespace ladder::ptx
