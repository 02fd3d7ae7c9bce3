// An RMS norm inside the skinny TMA kernel. TMA brings the tokens as they are, and the consumers
// normalise them in place.
//
// A row's factor commutes with the product, and so could be applied last. Finding it first costs
// little, as the row comes from L2 beside the first stage. The tensor cores then see what the
// norm's own kernel would have written, f16 cannot overflow, and a split of K exchanges nothing.
#pragma once

#include <bit>
#include <climits>
#include <cstdint>

#include "gemm/layer/arithmetic.hpp"
#include "gemm/mainloop/pipeline.cuh"
#include "gemm/sm90_skinny/kernel.hpp"
#include "ptx/memory.cuh"
#include "ptx/named_barrier.cuh"
#include "ptx/tma.cuh"
#include "ptx/warp.cuh"

namespace tilewright::sm90_skinny {

/// Where a stage has its step of the norm's weight, which arrives with the tokens.
__device__ inline std::uint32_t norm_weight_in(const Stage& stage, const Layout& layout,
                                               std::uint32_t shared) {
  const std::uint32_t index = (stage.empty().address() - shared) / ptx::Barrier::bytes;
  return shared + layout.end() + index * layout.slabs * slab_bytes;
}

/// A consumer thread's part. A run of neighbouring threads takes each token.
template <int tile_m>
class FoldedNorm {
 public:
  __device__ FoldedNorm(const FusedParams& params, std::uint32_t shared, const Work& work)
      : params_(params), norm_(params.norm), shared_(shared) {
    // Unlike the tokens, the weight has long since left L2.
    const int k = work.first_step * params.tile_k + static_cast<int>(threadIdx.x) * slab_k(f16);
    if (is_used() && k < min(norm_.tokens.k, (work.first_step + work.steps) * params.tile_k)) {
      ptx::prefetch_line(norm_.weight + k);
    }
  }

  [[nodiscard]] __device__ bool is_used() const { return norm_.weight != nullptr; }

  /// Finds its token's factor. The previous kernel must have ended.
  template <DType dtype>
  __device__ void measure() {
    float sum = add_own_squares<dtype>();
    for_each_index<5>([&](int i) {
      const float other = __shfl_xor_sync(~0U, sum, 1 << i);
      sum += i < norm_.run_shift ? other : 0;
    });
    if (const int warps = run() / ptx::warp_size; warps > 1) {
      const std::uint32_t sums = Stage::barrier(shared_, Stage::first_free_row + 2).address();
      ptx::store_shared_if(ptx::lane_index() == 0, sums + threadIdx.x / ptx::warp_size * 4, sum);
      sync_consumers();
      sum = 0;
      for_each_index<2 * ptx::warpgroup_size / ptx::warp_size>([&](int i) {
        if (i < warps) sum += ptx::load_shared_float(sums + (token() * warps + i) * 4);
      });
    }
    factor_ = layer::norm_factor(sum, norm_.inverse_k, norm_.eps);
  }

  /// Normalises the tokens of so many stages. When it returns, the tensor cores may read them.
  template <DType dtype>
  __device__ void apply(Stage stage, int count) const {
    constexpr int in_a_slab = slab_bytes / chunk_bytes;
    const int chunks = params_.layout.slabs * in_a_slab;
    // A token's chunks are dealt to its run, and the deal carries on into the next stage.
    int i = token() < norm_.tokens.length ? member() : INT_MAX;
#pragma unroll 1
    for (; count > 0; --count, i -= chunks, stage.advance()) {
      if (i < chunks) stage.wait_until_full(token_input);
      const std::uint32_t row = stage.data() + params_.layout.token_offset + token() * slab_bytes;
#pragma unroll 1
      for (; i < chunks; i += run()) {
        const std::uint32_t swizzled =
            row + i / in_a_slab * tile_m * slab_bytes + (i ^ token()) % in_a_slab * chunk_bytes;
        const Chunk x = load(swizzled);
        const Chunk weight = load(norm_weight_in(stage, params_.layout, shared_) + i * chunk_bytes);
        const Chunk result = layer::narrowed<dtype>(layer::normalised(
            layer::widened<dtype>(x), factor_, layer::widened<dtype>(weight), norm_.offset));
        ptx::store_shared(swizzled, std::bit_cast<float4>(result));
      }
    }
    __syncwarp();
    ptx::fence_async_proxy();
    sync_consumers();
  }

 private:
  [[nodiscard]] __device__ int run() const { return 1 << norm_.run_shift; }
  [[nodiscard]] __device__ int token() const {
    return static_cast<int>(threadIdx.x) >> norm_.run_shift;
  }
  [[nodiscard]] __device__ int member() const {
    return static_cast<int>(threadIdx.x) & (run() - 1);
  }

  static __device__ void sync_consumers() {
    const int consumers = static_cast<int>(blockDim.x) - producer_warps * ptx::warp_size;
    ptx::NamedBarrier(0, consumers).arrive_and_wait();
  }

  static __device__ Chunk load(std::uint32_t address) {
    return std::bit_cast<Chunk>(ptx::load_shared(address));
  }

  /// Each round is a trip to L2, so it has many loads in flight.
  template <DType dtype>
  [[nodiscard]] __device__ float add_own_squares() const {
    constexpr int in_flight = 16;
    const Input& tokens = norm_.tokens;
    const int step = run() * layer::octet;
    const int end = token() < tokens.length ? tokens.k - member() * layer::octet : 0;
    const Bits* own = tokens.data + token() * tokens.pitch + member() * layer::octet;
    float sum = 0;
#pragma unroll 1
    for (int k = 0; k < tokens.k; k += in_flight * step) {
      Chunk chunks[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (i % 2 == 0 && k + i * step >= tokens.k) break;
        chunks[i] = {};
        ptx::load_global_if(k + i * step < end, own + k + i * step, chunks[i].words);
      }
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        if (i % 2 == 0 && k + i * step >= tokens.k) break;
        sum += layer::sum_of_squares(layer::widened<dtype>(chunks[i]));
      }
    }
    return sum;
  }

  const FusedParams& params_;
  const FusedParams::Norm& norm_;
  std::uint32_t shared_;
  float factor_ = 0;
};

}  // namespace tilewright::sm90_skinny
