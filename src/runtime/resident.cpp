#include "runtime/resident.hpp"

#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/capture.hpp"
#include "runtime/check.hpp"
#include "runtime/context.hpp"

namespace tilewright::runtime {

struct Resident::Block {
  /// If its context has gone, the address may be someone else's by now.
  [[nodiscard]] bool is_lost() const { return allocation_id(data) != allocation; }

  void* data;
  std::uint64_t allocation;
  cudaError_t (*free)(void*);
};

namespace {

using Blocks = std::vector<Resident::Block>;

/// Blocks whose last owner has gone. A graph lets go in a callback that may not call CUDA, so they
/// wait here for the end of the next `Resident`.
class Orphans {
 public:
  static Orphans& all() {
    static auto* const orphans = new Orphans;  // A graph may end after static objects have.
    return *orphans;
  }

  void adopt(Blocks* blocks) {
    const std::scoped_lock lock(mutex_);
    list_.emplace_back(blocks);
  }

  void free() {
    std::unique_lock lock(mutex_);
    const auto list = std::exchange(list_, {});
    lock.unlock();
    const RelaxedCapture relaxed;
    for (const auto& blocks : list) {
      for (const Resident::Block& block : *blocks) {
        if (!block.is_lost()) block.free(block.data);  // This waits for the GPU's work.
      }
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Blocks>> list_;
};

}  // namespace

Resident::Resident() : blocks_(new Blocks, [](Blocks* blocks) { Orphans::all().adopt(blocks); }) {}

Resident::~Resident() {
  blocks_.reset();
  Orphans::all().free();
}

void* Resident::copy_bytes(const void* from, std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check(cudaMalloc(&data, bytes), "allocate GPU memory");
  blocks_->push_back({data, allocation_id(data), cudaFree});
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  cudaError_t status = cudaMemcpyAsync(data, from, bytes, cudaMemcpyDefault, stream);
  if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  check(status, "copy to the GPU");
  return data;
}

void* Resident::pinned_bytes(std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "allocate pinned memory");
  blocks_->push_back({data, allocation_id(data), cudaFreeHost});
  return data;
}

bool Resident::is_lost() const { return !blocks_->empty() && blocks_->front().is_lost(); }

void Resident::share_with_graph(Stream stream) const { runtime::share_with_graph(stream, blocks_); }

}  // namespace tilewright::runtime
