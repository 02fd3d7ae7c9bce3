// Batches of matrices with no side over 64, at any alignment, near the speed of memory.
//
// One such matrix is too little to load or store well, so a block takes a group of neighbours. It
// copies their inputs into shared memory in aligned vectors, multiplies them from there an element
// at a time, and sends the results back in vectors again (plan.hpp). Blocks are small, so that an
// SM holds many, and some load while others multiply.
#include "gemm/tiny/kernel.hpp"

#include "gemm/epilogue/column_store.cuh"
#include "gemm/mainloop/arithmetic.hpp"
#include "ptx/async_copy.cuh"
#include "ptx/convert.cuh"
#include "ptx/memory.cuh"
#include "ptx/mma.cuh"
#include "ptx/pdl.cuh"
#include "ptx/warp.cuh"

namespace tilewright::tiny {
namespace {

/// A block's group, and where its first matrix starts in shared memory.
struct Block : Group {
  std::uint32_t a, b, d;
};

__device__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ int thread_count() { return static_cast<int>(blockDim.x); }

/// A prefetch costs as much for each lane as a load does for a warp, so no two share a cache line.
__device__ void prefetch(const Image& image, const Group& group) {
  constexpr int cache_line = 128;
  const int end =
      image.is_compact && !group.is_last ? group.count * static_cast<int>(image.batch_step) : 0;
  for (int byte = thread_index() * cache_line; byte < end; byte += thread_count() * cache_line) {
    ptx::prefetch_line(image.data + group.first * image.batch_step + byte);
  }
}

template <int size>
__device__ void load(const Image& image, const Group& group, std::byte* to) {
  const std::uint32_t address = ptx::shared_address(to);
  const auto copy_element = [&](int place, const std::byte* source, int) {
    if constexpr (size == 4) {
      ptx::cp_async_word(address + place, source, true);
    } else {
      write(to + place, read<std::uint16_t>(source));
    }
  };
  const auto copy_vector = [&](int place, const std::byte* source, int bytes) {
    if (bytes == chunk_bytes) {
      ptx::cp_async(address + place, source, true);
      return;
    }
    // The rest of this vector may lie past the allocation.
#pragma unroll 1
    for (int i = 0; i < bytes; i += size) copy_element(place + i, source + i, size);
  };
  if (image.transfer == Transfer::elements) {
    image.for_each_piece<size>(group, thread_index(), thread_count(), copy_element);
  } else {
    image.for_each_vector(group, thread_index(), thread_count(), copy_vector);
  }
}

/// Each thread takes a tile whose rows and columns are spread evenly over a matrix, so that
/// neighbouring lanes read neighbouring lines. Those past an edge repeat the last.
__device__ void multiply_with_ffma(const Plan& plan, const Block& block) {
  constexpr int side = thread_tile;
  const int m = plan.d.rows.value();
  const int n = plan.d.cols;
  const int tiles_m = plan.tiles_m.value();
  const int tiles_n = plan.tiles_n.value();
  const int tiles = block.count * tiles_m * tiles_n;
  // A warp stays together, so that its steps along K can be in uniform registers.
  for (int first = 0; first < tiles; first += thread_count()) {
    if (first + ptx::warp_index() * ptx::warp_size >= tiles) break;
    const bool is_own = first + thread_index() < tiles;
    const int tile = min(first + thread_index(), tiles - 1);
    const int matrix = tile / plan.tiles_n / plan.tiles_m;
    const int row = tile / plan.tiles_n % plan.tiles_m;
    const int col = tile % plan.tiles_n;
    std::uint32_t a_lines[side], b_lines[side];
    for_each_index<side>([&](int i) {
      a_lines[i] =
          block.a + matrix * plan.a.matrix_pitch + min(row + i * tiles_m, m - 1) * plan.a.row_pitch;
      b_lines[i] =
          block.b + matrix * plan.b.matrix_pitch + min(col + i * tiles_n, n - 1) * plan.b.row_pitch;
    });
    float acc[side][side] = {};
#pragma unroll 4
    for (int k = 0; k < plan.k; ++k) {
      // Pinned, or the compiler would advance each of the eight addresses instead.
      const int a_step = ptx::pinned(k * plan.a.k_pitch);
      const int b_step = ptx::pinned(k * plan.b.k_pitch);
      float a[side], b[side];
      for_each_index<side>([&](int i) {
        a[i] = ptx::load_shared_float(a_lines[i] + a_step);
        b[i] = ptx::load_shared_float(b_lines[i] + b_step);
      });
      for_each_index<side>([&](int i) {
        for_each_index<side>([&](int j) { acc[i][j] = fmaf(a[i], b[j], acc[i][j]); });
      });
    }
    for_each_index<side>([&](int i) {
      const int line = (matrix * m + row + i * tiles_m) * plan.d.pitch + col;
      for_each_index<side>([&](int j) {
        ptx::store_shared_if(is_own && row + i * tiles_m < m && col + j * tiles_n < n,
                             block.d + (line + j * tiles_n) * 4, acc[i][j]);
      });
    });
  }
}

/// Gathers the fragments of one input, whose K is at most 8 times `octets`.
template <ptx::Side side, int octets>
class FragmentReader {
 public:
  /// For a warp's tile that starts at line `first`. Past an edge, a lane reads the last element.
  __device__ FragmentReader(const Image& image, int first, int length, int k) {
    for_each_index<2>([&](int half) {
      lines_[half] = min(first + 8 * half + ptx::lane_index() / 4, length - 1) * image.row_pitch;
    });
    for_each_index<octets>([&](int octet) {
      const int even = 8 * octet + ptx::lane_index() % 4 * 2;
      places_[octet][0] = min(even, k - 1) * image.k_pitch;
      places_[octet][1] = min(even + 1, k - 1) * image.k_pitch;
      // Past K, it picks the upper bytes of a load, which are zeros.
      selectors_[octet] = even + 1 < k ? 0x5410 : even < k ? 0x3210 : 0x3232;
    });
  }

  [[nodiscard]] __device__ ptx::Fragment<side> read(std::uint32_t matrix, int step) const {
    ptx::Fragment<side> fragment{};
    for_each_index<4>([&](int quarter) {
      const int octet = 2 * step + fragment.k_of(quarter) / 8;
      if (octet >= octets) return;
      __builtin_assume(octet >= 0);
      const std::uint32_t line = matrix + lines_[fragment.first_of(quarter) / 8];
      fragment.r[quarter] =
          __byte_perm(ptx::load_shared_half(line + places_[octet][0]),
                      ptx::load_shared_half(line + places_[octet][1]), selectors_[octet]);
    });
    return fragment;
  }

 private:
  int lines_[2];
  int places_[octets][2];
  std::uint32_t selectors_[octets];
};

/// A warp takes the same tile of one matrix after another, so that it works out where its elements
/// lie only once.
template <class Math, int octets>
__device__ void multiply_with_mma(const Plan& plan, const Block& block) {
  const int m = plan.d.rows.value();
  const int n = plan.d.cols;
  const int pitch = plan.d.pitch * 4;
  const int jobs = plan.tiles_m.value() * plan.tiles_n.value() * plan.group.value();
  const int warp = ptx::warp_index();
  const int warp_shift = __ffs(thread_count() / ptx::warp_size) - 1;
  const int end = (warp + 1) * jobs >> warp_shift;
  for (int job = warp * jobs >> warp_shift; job < end;) {
    const int tile = job / plan.group;
    const int first_job = tile * plan.group.value();
    const int first_row = tile / plan.tiles_n * warp_tile;
    const int first_col = tile % plan.tiles_n * warp_tile;
    const FragmentReader<ptx::Side::left, octets> a(plan.a, first_row, m, plan.k);
    const FragmentReader<ptx::Side::right, octets> b(plan.b, first_col, n, plan.k);
    const int row = first_row + ptx::lane_index() / 4;
    const int col = first_col + ptx::lane_index() % 4 * 2;
    const std::uint32_t corner = block.d + row * pitch + col * 4;
    const int last = min(end - first_job, block.count);
#pragma unroll 1
    for (int matrix = job - first_job; matrix < last; ++matrix) {
      ptx::Accumulators<Math::accumulate, warp_tile> acc{};
      for_each_index<ceil_div(octets, 2)>([&](int step) {
        ptx::mma<Math::dtype>(acc, 0, a.read(block.a + matrix * plan.a.matrix_pitch, step),
                              b.read(block.b + matrix * plan.b.matrix_pitch, step));
      });
      const auto stage = [&](int down, int right, float value) {
        ptx::store_shared_if(row + down < m && col + right < n,
                             corner + (matrix * m + down) * pitch + right * 4, value);
      };
      for_each_index<2>([&](int i) {
        const float4 four = acc.fragment(i);
        stage(0, 8 * i, four.x);
        stage(0, 8 * i + 1, four.y);
        stage(8, 8 * i, four.z);
        stage(8, 8 * i + 1, four.w);
      });
    }
    job = first_job + plan.group.value();
  }
}

/// The vector of D whose accumulators start at `address`, under a plain epilogue.
template <DType dtype>
__device__ Chunk finish_vector(const Epilogue& epilogue, std::uint32_t address) {
  Chunk chunk;
  for_each_index<4 / size_of(dtype)>([&](int i) {
    const float4 four = ptx::load_shared(address + i * chunk_bytes);
    const Values<4> x = epilogue.combine(Values<4>{four.x, four.y, four.z, four.w}, NoTerms<4>());
    if constexpr (dtype == f32) {
      for_each_index<4>([&](int j) { chunk.words[j] = __float_as_uint(x[j]); });
    } else {
      chunk.words[2 * i] = ptx::pack<dtype>(x[0], x[1]);
      chunk.words[2 * i + 1] = ptx::pack<dtype>(x[2], x[3]);
    }
  });
  return chunk;
}

template <DType dtype>
__device__ void store_lines(const Staging& d, const Epilogue& epilogue, const Block& block) {
  for (int i = thread_index(); i < d.rows_of(block) * d.pieces.value(); i += thread_count()) {
    const int line = i / d.pieces;
    const int byte = i % d.pieces * chunk_bytes;
    write(
        d.data + (block.first + line / d.rows) * d.batch_step + line % d.rows * d.row_step + byte,
        finish_vector<dtype>(epilogue, block.d + line * d.pitch * 4 + byte * (4 / size_of(dtype))));
  }
}

/// The run starts as far into its first vector in shared memory as in D.
template <DType dtype>
__device__ void store_run(const Staging& d, const Epilogue& epilogue, const Block& block) {
  constexpr int size = size_of(dtype);
  constexpr int vector = chunk_bytes / size;
  const int length = d.rows_of(block) * d.cols;
  std::byte* run = d.data + block.first * d.batch_step;
  for (int first = thread_index() * vector - d.lead(block, size); first < length;
       first += thread_count() * vector) {
    const Chunk chunk = finish_vector<dtype>(epilogue, block.d + first * 4);
    std::byte* to = run + first * size;
    if (first >= 0 && first + vector <= length) {
      write(to, chunk);
      continue;
    }
    // The rest of this vector is not the group's.
    using Bits = std::conditional_t<size == 2, std::uint16_t, std::uint32_t>;
    for_each_index<vector>([&](int i) {
      ptx::store_global_if(first + i >= 0 && first + i < length, to + i * size,
                           static_cast<Bits>(chunk.words[i * size / 4] >> i * size % 4 * 8));
    });
  }
}

__device__ void store_elements(const Plan& plan, const Epilogue& epilogue, const Block& block,
                               DType dtype) {
  const Staging& d = plan.d;
  for (int i = thread_index(); i < block.count * plan.row_quads.value() * d.cols;
       i += thread_count()) {
    const int matrix = i / d.pieces / plan.row_quads;
    const int row = i / d.pieces % plan.row_quads * 4;
    const int col = i % d.pieces;
    Values<4> accumulators;
    for_each_index<4>([&](int down) {
      const int line = matrix * d.rows.value() + min(row + down, d.rows.value() - 1);
      accumulators[down] = ptx::load_shared_float(block.d + (line * d.pitch + col) * 4);
    });
    const int index = block.first + matrix;
    store_column(
        epilogue, dtype,
        plan.is_tall ? TilePlace{0, index * max_side + row, col} : TilePlace{index, row, col},
        accumulators);
  }
}

template <class Math>
__global__ void __launch_bounds__(256, 4) tiny_kernel(const __grid_constant__ Params params) {
  constexpr int size = size_of(Math::dtype);
  extern __shared__ __align__(chunk_bytes) std::byte memory[];
  const Plan& plan = params.plan;
  const Epilogue& epilogue = params.epilogue;
  const DType out_dtype = size == 4 || epilogue.d.dtype == f32 ? f32 : Math::dtype;
  const int index = static_cast<int>(blockIdx.x);
  const Group group = plan.group_of(index);
  const int lead = out_dtype == f32 ? plan.d.lead(group, 4) : plan.d.lead(group, 2);
  const std::uint32_t shared = ptx::shared_address(memory);
  const Block block{group, shared + plan.a.origin(group),
                    shared + plan.b_offset + plan.b.origin(group),
                    shared + plan.d_offset + lead * 4};

  if (index < params.first_wave) {
    prefetch(plan.a, group);
    prefetch(plan.b, group);
  }
  ptx::pdl_wait();
  load<size>(plan.a, group, memory);
  load<size>(plan.b, group, memory + plan.b_offset);
  ptx::cp_async_commit();
  ptx::cp_async_wait<0>();
  __syncthreads();
  ptx::pdl_trigger();

  if constexpr (size == 4) {
    multiply_with_ffma(plan, block);
  } else {
    const int octets_log2 = 31 - __clz((plan.k - 1) / 4 | 1);
    with_index<4>(octets_log2,
                  [&]<class I>(I) { multiply_with_mma<Math, 1 << I::value>(plan, block); });
  }
  __syncthreads();

  if (plan.d.transfer == Transfer::elements) {
    store_elements(plan, epilogue, block, out_dtype);
    return;
  }
  with_constant<f32, Math::dtype>(out_dtype, [&]<class Type>(Type) {
    plan.d.transfer == Transfer::run ? store_run<Type::value>(plan.d, epilogue, block)
                                     : store_lines<Type::value>(plan.d, epilogue, block);
  });
}

}  // namespace

runtime::Kernel<Params> kernel_for(DType dtype, DType accumulate) {
  const auto kernel = []<class Math>(Math) -> runtime::Kernel<Params> { return tiny_kernel<Math>; };
  return dtype == f32 ? with_arithmetic<f32>(dtype, accumulate, kernel)
                      : with_arithmetic(dtype, accumulate, kernel);
}

}  // namespace tilewright::tiny
