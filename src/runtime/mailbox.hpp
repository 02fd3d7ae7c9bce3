// Bringing results back from the GPU. All of this waits for the stream, so no graph can capture it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilewright/matmul.hpp"

namespace tilewright::runtime {

void wait_for(Stream stream);

/// Readies memory for a result, in stream order.
void clear(void* data, std::size_t bytes, Stream stream);

void copy_to_host(void* to, const void* from, std::size_t bytes, Stream stream);

/// Lets one call's kernels report bad news, as a positive number. Mailboxes are reused and kept
/// empty, so a call with no news pays for no allocation, no clearing and no copy.
class Mailbox {
 public:
  struct Slot {
#ifdef __CUDACC__
    /// The largest number is kept.
    __device__ void post(std::uint64_t number) const {
      if (atomicMax(largest, number) == 0) *flag = 1;
    }

    /// Whether an earlier kernel posted.
    [[nodiscard]] __device__ bool has_mail() const { return *largest != 0; }
#endif

    unsigned long long* largest = nullptr;  ///< In the GPU's memory.
    int* flag = nullptr;                    ///< In the host's.
  };

  /// `device` must be current.
  Mailbox(int device, Stream stream);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;

  [[nodiscard]] Slot slot() const { return slot_; }

  /// Returns the largest number that was posted, or 0, and gives the slot back. If a failure comes
  /// first the slot is abandoned, since a kernel may still be writing to it.
  [[nodiscard]] std::uint64_t collect();

 private:
  int device_;
  Stream stream_;
  Slot slot_;
};

}  // namespace tilewright::runtime
