// The passes over a weight. The host and the GPU run the same ones, and differ only in who takes
// which segment.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/dispatch.hpp"
#include "formats/sparse/fault.hpp"
#include "formats/sparse/job.hpp"
#include "formats/sparse/segment.hpp"
#include "formats/sparse/stage.hpp"

namespace tilewright::sparse {

/// What a thread has gathered from its segments of one strip.
struct Tally {
  constexpr void note(const Job& job, const Fault& found) {
    fault = std::max(fault, found.rank(job));
  }

  std::uint64_t checksum = 0;
  Fault::Rank fault = Fault::none;
};

template <DType dtype>
[[nodiscard]] __host__ __device__ Segment<dtype> pruned(const Segment<dtype>& dense) {
  return {{dense.halves[0].pruned(), dense.halves[1].pruned()}};
}

template <DType dtype>
[[nodiscard]] __host__ __device__ Segment<dtype> unpacked(const PackedSegment<dtype>& packed) {
  return {{Planes<dtype>::unpacked(packed.kept(0)), Planes<dtype>::unpacked(packed.kept(1))}};
}

template <DType dtype>
__host__ __device__ void check_segment(const Job& job, const Place<dtype>& place,
                                       const Segment<dtype>& dense, Tally& tally) {
  std::uint64_t bad =
      std::uint64_t{dense.halves[1].too_dense()} << 32 | dense.halves[0].too_dense();
  if (bad == 0) return;
  std::int64_t col = place.col();
  for (; static_cast<Unsigned<size_of(dtype)>>(bad) == 0; bad >>= 8 * size_of(dtype)) {
    col += group_cols;
  }
  tally.note(job, {Fault::Kind::too_dense, place.row(), col});
}

template <DType dtype>
__host__ __device__ void pack_segment(const Job& job, const Place<dtype>& place,
                                      const Segment<dtype>& dense, Tally& tally) {
  const auto packed = PackedSegment<dtype>::of(dense.halves[0].packed(), dense.halves[1].packed());
  packed.store(job.strip(place.strip), place);
  tally.checksum += packed.checksum(place);
}

/// Whether a group with `inside` columns in the weight keeps only +0 beyond them.
[[nodiscard]] constexpr bool is_padded_right(const Pair& pair, int inside) {
  if (inside <= 0) return (pair.first | pair.second) == 0 && pair.nibble == (padding_metadata & 15);
  const auto edge = static_cast<std::uint32_t>(inside);
  return (pair.first_place() < edge || pair.first == 0) &&
         (pair.second_place() < edge || pair.second == 0);
}

template <DType dtype>
__host__ __device__ void verify_segment(const Job& job, const Place<dtype>& place,
                                        const PackedSegment<dtype>& packed, Tally& tally) {
  const int inside = job.source.elements_in(place);
  for_each_index<Segment<dtype>::groups>([&](int g) {
    const Pair pair = packed.pair(g);
    if (pair.is_ordered() && is_padded_right(pair, inside - g * group_cols)) return;
    tally.note(job, {pair.is_ordered() ? Fault::Kind::padding : Fault::Kind::nibble, place.row(),
                     place.col() + g * group_cols});
  });
  tally.checksum += packed.checksum(place);
}

/// A lane's two segments of a brick, of which `upper` is the first. The source and the target are
/// both the job's, or both stages of them.
template <Pass pass, DType dtype, class Segments>
__host__ __device__ void run_lane(const Job& job, const Segments& source, const Segments& target,
                                  const Place<dtype>& upper, Tally& tally) {
  const auto input = [&](const Place<dtype>& place) {
    if constexpr (reads_source(pass)) {
      return source.load(place);
    } else {
      return PackedSegment<dtype>::load(job.strip(place.strip), place);
    }
  };
  const auto step = [&](const Place<dtype>& place, const auto& segment) {
    if constexpr (pass == Pass::prune) target.store(place, pruned(segment));
    if constexpr (pass == Pass::check) check_segment(job, place, segment, tally);
    if constexpr (pass == Pass::pack) pack_segment(job, place, segment, tally);
    if constexpr (pass == Pass::unpack) target.store(place, unpacked(segment));
    if constexpr (pass == Pass::verify) verify_segment(job, place, segment, tally);
  };
  const Place<dtype> lower{upper.strip, upper.brick, upper.index + brick_lanes};
  // Both loads are in flight at once.
  const auto upper_input = input(upper), lower_input = input(lower);
  step(upper, upper_input);
  step(lower, lower_input);
}

/// A stage for the source, the target, or each.
template <Pass pass>
struct alignas(chunk_bytes) StageMemory {
  std::byte bytes[(reads_source(pass) + writes_target(pass)) * tile_bytes];
};

/// A pass over one tile: `fill`, `run` and `drain`, with a barrier after each.
template <Pass pass, DType dtype>
class TileWork {
 public:
  constexpr TileWork(const Job& job, const Tile<dtype>& tile, StageMemory<pass>& memory)
      : job_(job),
        tile_(tile),
        source_(job.source, tile, memory.bytes),
        target_(job.target, tile, memory.bytes + (sizeof memory - tile_bytes)) {}

  __host__ __device__ void fill(unsigned thread) const {
    if constexpr (reads_source(pass)) source_.fill(thread);
  }

  /// Whether the tile's brick is one of the weight's.
  [[nodiscard]] constexpr bool has(unsigned brick) const {
    const Bricks& bricks = job_.sections.bricks;
    return tile_.strip(brick) < bricks.strips && tile_.brick(brick) < bricks.depth;
  }

  __host__ __device__ void run(unsigned brick, int lane, Tally& tally) const {
    const Place<dtype> place{tile_.strip(brick), tile_.brick(brick), lane};
    run_lane<pass>(job_, source_, target_, place, tally);
  }

  /// Of the brick's strip, which other tiles add to as well.
  [[nodiscard]] __host__ __device__ unsigned long long& checksum(unsigned brick) const {
    const std::int64_t offset = job_.sections.checksum_offset(tile_.strip(brick));
    return *reinterpret_cast<unsigned long long*>(job_.stored + offset);
  }

  __host__ __device__ void drain(unsigned thread) const {
    if constexpr (writes_target(pass)) target_.drain(thread);
  }

 private:
  const Job& job_;
  Tile<dtype> tile_;
  Stage<dtype> source_, target_;
};

/// One of `threads` threads' share of writing the header and clearing the checksums.
__host__ __device__ inline void open_storage(const Job& job, int thread, int threads) {
  if (thread == 0) write(job.stored, job.header);
  for (std::int64_t strip = thread; strip < job.sections.bricks.strips; strip += threads) {
    write(job.stored + job.sections.checksum_offset(strip), std::uint64_t{0});
  }
}

/// For a pass that sums strips, once `tally` has a whole strip's checksum.
template <Pass pass>
__host__ __device__ void close_strip(const Job& job, std::int64_t strip,
                                     [[maybe_unused]] Tally& tally) {
  std::byte* checksum = job.stored + job.sections.checksum_offset(strip);
  if constexpr (pass == Pass::pack) {
    write(checksum, tally.checksum);
  } else if (read<std::uint64_t>(checksum) != tally.checksum) {
    // In the strip's last group, so that any fault with a more exact place comes before it.
    tally.note(job, {Fault::Kind::checksum, (strip + 1) * Brick::rows - 1,
                     job.sections.padded_cols - group_cols});
  }
}

/// Returns `use(pass, dtype)` with both as constants. The 16-bit types have the same sign bit, and
/// so f16 stands for both.
constexpr auto with_constants(Pass pass, DType dtype, auto use) {
  using enum Pass;
  return with_constant<prune, check, pack, unpack, verify>(pass, [&](auto known_pass) {
    const auto with_type = [&](auto known_type) { return use(known_pass, known_type); };
    if constexpr (known_pass == prune) {
      return with_constant<f32, e4m3, f16>(dtype, with_type);
    } else {
      return with_constant<e4m3, f16>(dtype, with_type);
    }
  });
}

}  // namespace tilewright::sparse
