// A weight that is not direct passes through a stage, a tile at a time. Memory then sees only
// aligned chunks along its lines, and all shifting and transposing is done on the chip.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "formats/sparse/dense.hpp"

namespace tilewright::sparse {

/// A tile is a cache line tall, so that it has one in each line whichever way the lines run.
inline constexpr int tile_height_bytes = 128;
inline constexpr int tile_cols = 128;
inline constexpr int tile_bytes = tile_height_bytes * tile_cols;
inline constexpr int tile_bricks = tile_bytes / (2 * Brick::value_bytes);

/// A warp for each brick.
inline constexpr int tile_threads = tile_bricks * brick_lanes;

template <DType dtype>
struct Tile {
  static constexpr int rows = tile_height_bytes / size_of(dtype);
  static constexpr unsigned depth = tile_cols / Brick(dtype).cols();

  /// Where the tile's `index`-th brick is in the weight.
  [[nodiscard]] constexpr std::int64_t strip(unsigned index) const {
    return down * (rows / Brick::rows) + index / depth;
  }
  [[nodiscard]] constexpr std::int64_t brick(unsigned index) const {
    return right * depth + index % depth;
  }

  std::int64_t down, right;  ///< In tiles.
};

/// A weight's tiles, in bands that run along its lines. Neighbours in a band share sectors of
/// memory unless they are aligned, so they should run together.
struct Tiles {
  constexpr Tiles(const Dense& dense, DType dtype) : by_columns(dense.by_columns) {
    const std::int64_t down = ceil_div(dense.rows, tile_height_bytes / size_of(dtype));
    const std::int64_t right = ceil_div(dense.cols, tile_cols);
    bands = by_columns ? right : down;
    per_band = by_columns ? down : right;
  }

  [[nodiscard]] constexpr std::int64_t count() const { return bands * per_band; }

  template <DType dtype>
  [[nodiscard]] constexpr Tile<dtype> at(std::int64_t band, std::int64_t index) const {
    return {by_columns ? index : band, by_columns ? band : index};
  }

  bool by_columns;
  std::int64_t bands = 0, per_band = 0;
};

/// One tile of a weight, line by line in `memory`. `tile_threads` threads fill it and then load
/// segments, or store segments and then drain it, with a barrier in between. They touch no byte of
/// the weight's memory but those of the tile's own lines, and write only the tile.
template <DType dtype>
class Stage {
 public:
  constexpr Stage(const Dense& dense, const Tile<dtype>& tile, std::byte* memory)
      : dense_(dense),
        memory_(memory),
        width_(dense.by_columns ? tile_height_bytes : tile_cols * size),
        line_step_(dense.by_columns ? sweep_bytes / tile_height_bytes
                                    : sweep_bytes / (tile_cols * size)) {
    const std::int64_t row = tile.down * Tile<dtype>::rows, col = tile.right * tile_cols;
    const std::int64_t line = dense.by_columns ? col : row, element = dense.by_columns ? row : col;
    corner_ = dense.data + line * dense.line_stride + element * dense.step;
    lines_ = capped(dense.lines() - line);
    before_ = capped(element * size);
    after_ = capped((dense.length() - element) * size);
  }

  /// What lies past the weight's edges becomes zero.
  __host__ __device__ void fill(unsigned thread) const {
    const unsigned byte = byte_of(thread);
    const auto fill_by = [&](const auto& fetch_from) {
      // All the loads go out before any is used.
      Fetched fetched[chunks_a_thread];
      for_each_line(thread, [&](int i, unsigned line) { fetched[i] = fetch_from(line); });
      for_each_line(thread, [&](int i, unsigned line) {
        write(at(line, byte), realigned(fetched[i].low, fetched[i].high, fetched[i].shift));
      });
    };
    if (is_plain()) {
      fill_by([&](unsigned line) { return Fetched{.low = read<Chunk>(start_of(line) + byte)}; });
    } else if (has_margins()) {
      fill_by([&](unsigned line) { return fetch_around(start_of(line) + byte); });
    } else {
      fill_by([&](unsigned line) { return fetch_with_care(line, byte); });
    }
  }

  __host__ __device__ void drain(unsigned thread) const {
    const unsigned byte = byte_of(thread);
    if (is_plain()) {
      for_each_line(thread, [&](int, unsigned line) {
        write(start_of(line) + byte, read<Chunk>(at(line, byte)));
      });
      return;
    }
    for_each_line(thread, [&](int, unsigned line) {
      if (line < lines_) drain_line(line, byte);
    });
  }

  [[nodiscard]] __host__ __device__ Segment<dtype> load(const Place<dtype>& place) const {
    if (!dense_.by_columns) return Segment<dtype>::of(read<RowSegment>(start_in_row(place)));
    const std::byte* from = start_in_column(place);
    Segment<dtype> segment;
    for_each_plane(segment, [&](Word& plane, int offset) {
      plane = gather<Bits>(from + offset, group_step, sizeof plane).words[0];
    });
    return segment;
  }

  __host__ __device__ void store(const Place<dtype>& place, const Segment<dtype>& segment) const {
    if (!dense_.by_columns) {
      write(start_in_row(place), segment.row());
      return;
    }
    std::byte* to = start_in_column(place);
    for_each_plane(segment, [&](Word plane, int offset) {
      for_each_index<Planes<dtype>::groups>([&](int g) {
        write(to + offset + g * group_step, static_cast<Bits>(plane >> 8 * size * g));
      });
    });
  }

 private:
  static constexpr int size = size_of(dtype);
  static constexpr int sweep_bytes = tile_threads * chunk_bytes;
  static constexpr int chunks_a_thread = tile_bytes / sweep_bytes;
  static constexpr int group_step = group_cols * tile_height_bytes;  ///< In staged columns.
  using Bits = Unsigned<size>;

  /// A chunk that starts `shift` bytes into `low`.
  struct Fetched {
    Chunk low{}, high{};
    int shift = 0;
  };

  /// Beyond this, a distance only matters for being more than a tile's.
  [[nodiscard]] static constexpr unsigned capped(std::int64_t distance) {
    return static_cast<unsigned>(std::min(distance, std::int64_t{tile_bytes}));
  }

  [[nodiscard]] __host__ __device__ static unsigned misalignment(const std::byte* address) {
    return reinterpret_cast<std::uintptr_t>(address) % chunk_bytes;
  }

  [[nodiscard]] constexpr bool is_whole() const {
    return after_ >= width_ && lines_ >= chunks_a_thread * line_step_;
  }
  [[nodiscard]] constexpr bool is_plain() const { return is_whole() && dense_.is_aligned; }

  /// Whether the lines go on for a chunk at both ends.
  [[nodiscard]] constexpr bool has_margins() const {
    return is_whole() && dense_.step == size && before_ > 0 && after_ >= width_ + chunk_bytes;
  }

  /// Gives each word of a segment, and where it starts in staged columns.
  __host__ __device__ static void for_each_plane(auto& segment, const auto& use) {
    for_each_index<2>([&](int side) {
      const int first = side * Planes<dtype>::groups * group_step;
      use(segment.halves[side].a, first);
      use(segment.halves[side].b, first + tile_height_bytes);
      use(segment.halves[side].c, first + 2 * tile_height_bytes);
      use(segment.halves[side].d, first + 3 * tile_height_bytes);
    });
  }

  // A thread takes the same chunk of a few lines, so a warp's accesses are neighbours.
  [[nodiscard]] constexpr unsigned byte_of(unsigned thread) const {
    return thread * chunk_bytes & (width_ - 1);
  }
  __host__ __device__ void for_each_line(unsigned thread, const auto& use) const {
    const unsigned first = thread * line_step_ / tile_threads;
    for_each_index<chunks_a_thread>([&](int i) { use(i, first + i * line_step_); });
  }

  [[nodiscard]] constexpr std::byte* start_of(unsigned line) const {
    return corner_ + line * dense_.line_stride;
  }
  [[nodiscard]] constexpr std::byte* address_of(unsigned line, unsigned byte) const {
    return start_of(line) + byte / size * dense_.step;
  }

  /// In the stage. Pieces of a segment's size trade places within their line, so that the four
  /// lanes which take a row out of columns meet different banks.
  [[nodiscard]] constexpr std::byte* at(unsigned line, unsigned byte) const {
    return memory_ + (line * width_ + (byte ^ line / Segment<dtype>::count % 4 * segment_bytes));
  }
  [[nodiscard]] constexpr std::byte* start_in_row(const Place<dtype>& place) const {
    return at(row_of(place), col_of(place) * size);
  }
  [[nodiscard]] constexpr std::byte* start_in_column(const Place<dtype>& place) const {
    return at(col_of(place), row_of(place) * size);
  }
  [[nodiscard]] static constexpr unsigned row_of(const Place<dtype>& place) {
    return static_cast<unsigned>(place.row()) % Tile<dtype>::rows;
  }
  [[nodiscard]] static constexpr unsigned col_of(const Place<dtype>& place) {
    return static_cast<unsigned>(place.col()) % tile_cols;
  }

  /// One lane's high chunk is the next one's low chunk, which the L1 cache fetches once.
  [[nodiscard]] __host__ __device__ static Fetched fetch_around(const std::byte* from) {
    const unsigned shift = misalignment(from);
    return {read<Chunk>(from - shift), read<Chunk>(from - shift + chunk_bytes),
            static_cast<int>(shift)};
  }

  [[nodiscard]] __host__ __device__ Fetched fetch_with_care(unsigned line, unsigned byte) const {
    if (line >= lines_ || byte >= after_) return {};
    const std::byte* from = address_of(line, byte);
    const unsigned shift = misalignment(from);
    if (dense_.step == size && shift <= before_ + byte &&
        byte + 2 * chunk_bytes <= after_ + shift) {
      return fetch_around(from);
    }
    return {.low = gather<Bits>(from, dense_.step, static_cast<int>(after_ - byte))};
  }

  /// A line is a head, a body of aligned chunks, and a tail. Its threads take a chunk each, and
  /// share the other elements, so that those too go out together.
  __host__ __device__ void drain_line(unsigned line, unsigned byte) const {
    const unsigned bytes = std::min(after_, width_);
    const unsigned to_aligned = (chunk_bytes - misalignment(start_of(line))) % chunk_bytes;
    const unsigned head = dense_.step == size ? std::min(to_aligned, bytes) : bytes;
    const unsigned body = (bytes - head) / chunk_bytes * chunk_bytes;
    if (byte < body) {
      const auto low = read<Chunk>(at(line, byte));
      const auto high = read<Chunk>(at(line, (byte + chunk_bytes) & (width_ - 1)));
      write(start_of(line) + head + byte, realigned(low, high, static_cast<int>(head)));
    }
    constexpr unsigned per_chunk = chunk_bytes / size;
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (unsigned rest = byte / per_chunk; rest < bytes - body; rest += width_ / per_chunk) {
      const unsigned element = rest < head ? rest : rest + body;
      write(address_of(line, element), read<Bits>(at(line, element)));
    }
  }

  const Dense& dense_;
  std::byte* memory_;
  unsigned width_;      ///< The bytes of a staged line.
  unsigned line_step_;  ///< The lines that the threads cover at once.
  std::byte* corner_ = nullptr;
  unsigned lines_ = 0;  ///< Of the weight, from the corner on.
  unsigned before_ = 0,
           after_ = 0;  ///< The bytes of elements in a line, either side of the corner.
};

}  // namespace tilewright::sparse
