// The one way that kernels are launched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/gpu.hpp"
#include "tilewright/matmul.hpp"

namespace tilewright {

/// Where and how a kernel runs.
struct LaunchContext {
  const GpuProperties* gpu = nullptr;
  int device = 0;
  Stream stream = nullptr;
  std::byte* workspace = nullptr;
  bool allows_pdl = true;  ///< It may start before the previous kernel has ended, if the GPU can.
};

}  // namespace tilewright

namespace tilewright::runtime {

inline constexpr std::int64_t max_blocks = INT32_MAX;

/// A kernel that takes one struct. It must call `ptx::pdl_wait` before it writes
/// global memory or reads any that is not constant, since launches use PDL where they can.
template <class Params>
using Kernel = void (*)(Params);

struct Grid {
  std::int64_t blocks = 1;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  /// It ends a call whose main kernel needs shared memory, and so leaves the SMs set up for that.
  /// The next call's blocks would otherwise crowd onto the few that it does not use.
  bool is_reduction = false;
};

/// Whether a kernel may start before the previous one in its stream has ended.
[[nodiscard]] bool uses_pdl(const GpuProperties& gpu);

void launch_untyped(const void* kernel, const Grid& grid, const void* params,
                    const LaunchContext& context);

template <class Params>
void launch(Kernel<Params> kernel, const Grid& grid, const std::type_identity_t<Params>& params,
            const LaunchContext& context) {
  launch_untyped(reinterpret_cast<const void*>(kernel), grid, &params, context);
}

}  // namespace tilewright::runtime
