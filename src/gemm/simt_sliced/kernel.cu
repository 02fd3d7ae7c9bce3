// True f32 for products that are too small or too skinny to fill the GPU with large tiles.
//
// A small tile must still give each thread many accumulators, or shared memory could not feed the
// FMA units. So a block's threads form slices, each of which covers the whole tile for a part of
// every step's K (sliced-K). On sm_90 the blocks of a cluster also split K. The slices' partial
// sums meet in shared memory, and the blocks' in distributed shared memory, each in a fixed order.
#include "gemm/simt_sliced/kernel.hpp"

#include <type_traits>

#include "gemm/epilogue/column_store.cuh"
#include "gemm/simt_sliced/loader.cuh"
#include "ptx/cluster.cuh"
#include "ptx/pdl.cuh"

namespace tilewright::simt_sliced {
namespace {

#if __CUDA_ARCH__ >= 900
constexpr bool has_clusters = true;
#else
constexpr bool has_clusters = false;
#endif

__device__ void read_quad(float* values, std::uint32_t address) {
  const float4 four = ptx::load_shared(address);
  values[0] = four.x;
  values[1] = four.y;
  values[2] = four.z;
  values[3] = four.w;
}

/// A thread's factors and accumulators. Its `k` counts within the slice's part of a step.
template <Layout layout, Major b_major>
class Multiplier {
 public:
  __device__ explicit Multiplier(const Seat& seat)
      : a_offset_(ptx::opaque(layout.a_byte(seat.row_quad * quad, seat.slice * quad))),
        b_offset_(ptx::opaque(layout.b_byte(b_major, seat.col_quad * quad, seat.slice * quad))) {}

  __device__ void start(std::uint32_t stage) {
    read_lines(stage, 0);
    if constexpr (b_major == Major::k) {
      for_each_index<n>([&](int col) { read_column(stage, col, 0); });
    }
  }

  /// Adds the products of `k`, and meanwhile reads the factors of the next from `stage`.
  __device__ void multiply(int k, std::uint32_t stage) {
    const int next = (k + 1) % layout.depth();
    read_lines(stage, next);
#pragma unroll
    for (int col = 0; col < n; ++col) {
      const float b = b_major == Major::k ? b_[col * quad + k % quad] : b_[k % 2 * n + col];
      // Going back and forth lets each FFMA share an operand with the one before.
#pragma unroll
      for (int i = 0; i < m; ++i) {
        const int row = col % 2 == 0 ? i : m - 1 - i;
        acc_[col][row] = fmaf(a_[k % 2][row], b, acc_[col][row]);
      }
      if (b_major == Major::k && next % quad == 0) read_column(stage, col, next);
    }
  }

  /// Neighbouring rows trade places. Vector accesses tie their elements to even and odd registers,
  /// and this puts each accumulator in the other bank from the factor of A that is read with it.
  __device__ void write_partials(std::uint32_t shared, const Seat& seat) const {
    const std::uint32_t first =
        shared + layout.partial_byte(seat.slice, seat.row_quad, seat.col_quad * quad);
#pragma unroll
    for (int col = 0; col < n; ++col) {
#pragma unroll
      for (int row = 0; row < m; row += quad) {
        const float* four = &acc_[col][row];
        ptx::store_shared(first + layout.partial_byte(0, row_of(row) / quad, col_of(col)),
                          float4{four[1], four[0], four[3], four[2]});
      }
    }
  }

 private:
  static constexpr int m = layout.thread_m;
  static constexpr int n = layout.thread_n;

  // Threads take turns by quads, along all three axes.
  static constexpr int spread(int i, int threads) { return i / quad * quad * threads + i % quad; }
  static constexpr int row_of(int row) { return spread(row, layout.threads_m()); }
  static constexpr int col_of(int col) { return spread(col, layout.threads_n()); }
  static constexpr int k_of(int k) { return spread(k, layout.slices()); }

  [[nodiscard]] __device__ std::uint32_t b_address(std::uint32_t stage, int col, int k) const {
    return stage + b_offset_ +
           (layout.b_byte(b_major, col_of(col), k_of(k)) - layout.b_byte(b_major, 0, 0));
  }

  /// Of the inputs that a stage holds as a line for each k.
  __device__ void read_lines(std::uint32_t stage, int k) {
#pragma unroll
    for (int row = 0; row < m; row += quad) {
      read_quad(&a_[k % 2][row], stage + a_offset_ + layout.a_byte(row_of(row), k_of(k)));
    }
    if constexpr (b_major == Major::mn) {
#pragma unroll
      for (int col = 0; col < n; col += quad) {
        read_quad(&b_[k % 2 * n + col], b_address(stage, col, k));
      }
    }
  }

  __device__ void read_column(std::uint32_t stage, int col, int k) {
    read_quad(&b_[col * quad], b_address(stage, col, k));
  }

  std::uint32_t a_offset_, b_offset_;
  float a_[2][m];
  float b_[b_major == Major::k ? n * quad : 2 * n];  ///< A quad of K a column, or two lines.
  float acc_[n][m] = {};
};

/// Leaves each slice's accumulators in shared memory.
template <Layout layout, Major a_major, Major b_major>
__device__ void mainloop(const auto& params, const Work& work, std::uint32_t stages) {
  constexpr int stage_bytes = layout.stage_bytes();
  constexpr int ahead = layout.stages - 1;
  const auto [batch, row, col] = work.place;
  const int first_k = work.first_step * layout.tile_k;
  const int depth = min(params.k - first_k, work.steps * layout.tile_k);
  const int rows = static_cast<int>(params.epilogue.m) - row;
  const int cols = static_cast<int>(params.epilogue.n) - col;
  const Window a_window{params.a, params.a_is_along_k, batch, row, first_k, rows, depth};
  const Window b_window{params.b, b_major == Major::k, batch, col, first_k, cols, depth};
  if (static_cast<int>(blockIdx.x) < params.first_wave) {
    // Memory's latency passes while the previous kernel ends.
    prefetch<layout.tile_n, 2 * layout.tile_k, layout.threads>(b_window);
    prefetch<layout.tile_m, 2 * layout.tile_k, layout.threads>(a_window);
  }
  std::conditional_t<a_major == Major::mn, VectorLoader<layout, Side::a, Major::mn>,
                     ElementLoader<layout>>
      a(a_window);
  VectorLoader<layout, Side::b, b_major> b(b_window, params.b_is_aligned);
  const Seat seat = layout.seat_of(thread_index<layout.threads>());
  Multiplier<layout, b_major> multiplier(seat);

  ptx::pdl_wait();
  ptx::pdl_trigger();
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    if (step < work.steps) {
      b.load(stages + step * stage_bytes);
      a.load(stages + step * stage_bytes);
    }
    ptx::cp_async_commit();
  }

  std::uint32_t stage = stages;
  std::uint32_t free_stage = stages + ahead * stage_bytes;
  // Returns whether any of K is left. The last step stops early, which counts when K is short.
  const auto take_step = [&](int k_left) {
#pragma unroll
    for (int k = 0; k < layout.depth(); ++k) {
      if (k > 0 && k % (2 * quad) == 0 && k_left <= k * layout.slices()) return false;
      if (k == 0) b.load(free_stage);
      if (k == layout.depth() / 4) a.load(free_stage);
      if (k == layout.depth() - 1) {
        ptx::cp_async_commit();
        ptx::cp_async_wait<ahead - 1>();
        __syncthreads();  // The next step has landed, and everyone has read all of this one.
        free_stage = stage;
        stage = stage == stages + ahead * stage_bytes ? stages : stage + stage_bytes;
      }
      multiplier.multiply(k, stage);
    }
    return k_left > layout.tile_k;
  };
  ptx::cp_async_wait<ahead - 1>();
  __syncthreads();
  multiplier.start(stage);
#pragma unroll 1
  for (int k_left = depth; take_step(k_left);) k_left -= layout.tile_k;

  ptx::cp_async_commit();  // A step that stopped early has copies of zeros under way.
  ptx::cp_async_wait<0>();
  __syncthreads();
  multiplier.write_partials(stages, seat);
}

/// Adds the partial sums of the block's slices, and of its cluster. Each thread keeps to one column
/// of the tile, and the cluster's blocks take turns to own a quad of rows.
template <Layout layout>
class Reduction {
 public:
  /// The quads of rows that the block's threads cover at once.
  static constexpr int height = layout.threads / layout.tile_n;

  __device__ Reduction(std::uint32_t shared, const Divisor& split, int rank)
      : shared_(shared), split_(split), rank_(rank) {
    if constexpr (has_clusters) {
      if (split.value() == 1) return;
      if (threadIdx.x == 0) {
        const int owned = (layout.row_quads() - rank + split.value() - 1) / split;
        landed().init(1);
        landed().arrive_expecting(owned * split.value() * layout.tile_n * chunk_bytes);
        ptx::fence_barrier_init();
      }
      __syncwarp();
      ptx::cluster_arrive();
    }
  }

  [[nodiscard]] static __device__ int col() {
    return static_cast<int>(threadIdx.x % layout.tile_n);
  }
  [[nodiscard]] __device__ int split() const { return has_clusters ? split_.value() : 1; }

  /// This thread finishes every `height * split()`th quad of rows from this one on.
  [[nodiscard]] __device__ int first_quad() const { return rank_ + place() * split(); }

  /// Sends each quad to its owner, and waits for this thread's own.
  __device__ void exchange() const {
    if constexpr (has_clusters) {
      if (split() == 1) return;
      ptx::cluster_wait();  // Every barrier is ready.
#pragma unroll
      for (int i = 0; i < layout.row_quads(); i += height) {
        const int row_quad = place() + i;
        if (row_quad >= layout.row_quads()) break;
        // An owner keeps a quad's partial sums in neighbouring slots, by the rank of their sender.
        const int owner = row_quad % split_;
        ptx::send_if(true, owner, shared_ + layout.reduction_byte(row_quad - owner + rank_, col()),
                     sum_of_slices(row_quad), landed());
      }
      if (first_quad() < layout.row_quads()) landed().wait(0);
    }
  }

  /// The accumulators of one of this thread's quads, whose rows `write_partials` had exchanged.
  [[nodiscard]] __device__ Values<quad> sum(int row_quad, bool is_split) const {
    const float4 four = is_split ? sum_of_blocks(row_quad) : sum_of_slices(row_quad);
    return {four.y, four.x, four.w, four.z};
  }

 private:
  [[nodiscard]] static __device__ int place() {
    return static_cast<int>(threadIdx.x / layout.tile_n);
  }

  [[nodiscard]] __device__ ptx::Barrier landed() const {
    return ptx::Barrier(shared_ + layout.barrier_byte());
  }

  [[nodiscard]] __device__ float4 sum_of_slices(int row_quad) const {
    const std::uint32_t first = shared_ + layout.partial_byte(0, row_quad, col());
    float4 sum = ptx::load_shared(first);
#pragma unroll
    for (int slice = 1; slice < layout.slices(); ++slice) {
      sum = add_partials(sum, ptx::load_shared(first + layout.partial_byte(slice, 0, 0)), f32);
    }
    return sum;
  }

  [[nodiscard]] __device__ float4 sum_of_blocks(int row_quad) const {
    const auto from = [&](int sender) {
      return ptx::load_shared(shared_ + layout.reduction_byte(row_quad - rank_ + sender, col()));
    };
    float4 sum = add_partials(from(0), from(1), f32);
    if (split() == 2) return sum;
#pragma unroll
    for (int sender = 2; sender < max_split; ++sender) {
      if (sender < split()) sum = add_partials(sum, from(sender), f32);
    }
    return sum;
  }

  std::uint32_t shared_;
  const Divisor& split_;
  int rank_;
};

/// So that a thread waits for memory once, and not once for each of its quads.
template <Layout layout>
__device__ void prefetch_c(const Epilogue& epilogue, TilePlace tile) {
  const Operand& c = epilogue.terms[Term::c];
  if (c.data == nullptr || c.col_stride != 1) return;
  prefetch<layout.tile_m, layout.tile_n, layout.threads>({c, true, tile.batch, tile.row, tile.col,
                                                          static_cast<int>(epilogue.m) - tile.row,
                                                          static_cast<int>(epilogue.n) - tile.col});
}

template <Layout layout>
__device__ void store(const auto& params, const Work& work, const Reduction<layout>& reduction) {
  constexpr int height = Reduction<layout>::height;
  const int first = reduction.first_quad();
  const int split = reduction.split();
  const TilePlace at{work.place.batch, work.place.row + first * quad,
                     work.place.col + reduction.col()};
  PlainColumn plain(params.epilogue, at);
  __syncthreads();  // All the slices have written their partial sums.
  if (params.is_plain && split == 1) {
#pragma unroll
    for (int i = 0; i < layout.row_quads(); i += height) {
      if (layout.row_quads() < height && first >= layout.row_quads()) return;
      plain.store(reduction.sum(first + i, false), height * quad);
    }
    return;
  }
  if (!params.is_plain && work.slot == 0) prefetch_c<layout>(params.epilogue, work.place);
  reduction.exchange();
  with_constant<true, false>(params.is_plain, [&](auto is_plain) {
#pragma unroll 1
    for (int i = 0; first + i < layout.row_quads(); i += height * split) {
      if constexpr (is_plain) {
        plain.store(reduction.sum(first + i, true), height * split * quad);
      } else {
        store_column(params.epilogue, f32, {at.batch, at.row + i * quad, at.col},
                     reduction.sum(first + i, split > 1));
      }
    }
  });
}

template <class Scheduler, int index, Major a_major, Major b_major>
__global__ void __launch_bounds__(layouts[index].threads, layouts[index].blocks_per_sm)
    sliced_ffma_kernel(const __grid_constant__ Params<Scheduler> params) {
  constexpr Layout layout = layouts[index];
  extern __shared__ __align__(128) std::byte memory[];
  const std::uint32_t shared = ptx::uniform(ptx::shared_address(memory));
  const Work work = params.scheduler.work_of(static_cast<int>(blockIdx.x));
  const Reduction<layout> reduction(shared, params.scheduler.split(), work.slot);
  mainloop<layout, a_major, b_major>(params, work, shared);
  store(params, work, reduction);
}

}  // namespace

runtime::Kernel<Params<RowScheduler>> kernel_for(int index, Major a, Major b) {
  runtime::Kernel<Params<RowScheduler>> kernel = nullptr;
  with_index<layouts.size()>(index, [&]<class I>(I) {
    // A goes in vectors only where that is common and counts: in the tiles of weight gradients.
    constexpr Major fast_a = layouts[I::value].tile_m > skinny_m ? Major::mn : Major::none;
    kernel = b == Major::k    ? sliced_ffma_kernel<RowScheduler, I::value, Major::none, Major::k>
             : a == Major::mn ? sliced_ffma_kernel<RowScheduler, I::value, fast_a, Major::mn>
                              : sliced_ffma_kernel<RowScheduler, I::value, Major::none, Major::mn>;
  });
  return kernel;
}

}  // namespace tilewright::simt_sliced
