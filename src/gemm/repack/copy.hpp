// The index arithmetic of the repacking kernel.
//
// An input is read in lines, which follow its shorter stride, and a line in chunks of 16 bytes. A
// block takes a tile of chunks. If lines run along K, each chunk goes straight to its place.
// Otherwise the tile is staged in shared memory, and written as chunks that run the other way.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "core/chunk.hpp"
#include "core/dtype.hpp"
#include "core/integer.hpp"
#include "select/repacking.hpp"

namespace tilewright::repack {

inline constexpr int threads = 256;
inline constexpr int chunks_a_thread = 4;
inline constexpr int tile_chunks = threads * chunks_a_thread;

/// A staged tile becomes a cache line in each of its rows.
inline constexpr int staged_row_chunks = 8;
inline constexpr int staged_rows = tile_chunks / staged_row_chunks;

/// Where an element of a tile is staged. Chunks trade places within their line, so that the lanes
/// which collect one row meet different banks.
[[nodiscard]] constexpr int staged_offset(unsigned line, unsigned position, int size) {
  const unsigned chunk_of_row = line / (chunk_bytes / size);
  return static_cast<int>((line * staged_rows + position) * size ^ chunk_of_row * chunk_bytes);
}

/// The elements of one chunk of an input.
struct Run {
  std::int64_t start;  ///< In bytes from the copy's `source`.
  int bytes;           ///< Fewer than a chunk's at the end of a line.

  [[nodiscard]] constexpr int shift() const { return static_cast<int>(start & (chunk_bytes - 1)); }

  /// The aligned chunk that holds its first element.
  [[nodiscard]] constexpr std::int64_t low() const { return start & -chunk_bytes; }

  [[nodiscard]] constexpr bool straddles() const { return shift() + bytes > chunk_bytes; }
};

/// One input's way into the workspace. Its strides and offsets are in bytes.
struct Copy {
  /// The rows of `input` run along K.
  Copy(const Operand& input, const RepackedInput& packed, std::byte* workspace)
      : matrix_stride(input.batch_stride * size_of(input.dtype)),
        line_stride(input.row_stride * size_of(input.dtype)),
        step(input.col_stride * size_of(input.dtype)),
        lines(packed.rows),
        length(packed.row_bytes / size_of(input.dtype)),
        target(workspace + packed.offset),
        pitch(packed.pitch_bytes()),
        matrix_pitch(packed.rows * pitch),
        is_staged(line_stride != 0 && std::abs(line_stride) < std::abs(step)) {
    if (packed.matrices == 0) return;
    if (is_staged) {
      std::swap(line_stride, step);
      std::swap(lines, length);
    }

    const auto address = reinterpret_cast<std::uintptr_t>(input.data);
    source = reinterpret_cast<const std::byte*>(address - address % chunk_bytes);
    origin = first_byte = static_cast<std::int64_t>(address % chunk_bytes);
    end_byte = origin + size_of(input.dtype);
    for (const std::int64_t span :
         {(packed.matrices - 1) * matrix_stride, (lines - 1) * line_stride, (length - 1) * step}) {
      (span < 0 ? first_byte : end_byte) += span;
    }

    // A warp reads up to 512 bytes of a line. Where lines are shorter, a tile takes more of them.
    const int chunk_length = chunk_bytes / size_of(input.dtype);
    const std::int64_t chunks = ceil_div(length, chunk_length);
    const std::int64_t width =
        is_staged ? staged_rows / chunk_length : std::min<std::int64_t>(chunks, 32);
    width_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(width - 1)));
    tiles_along = ceil_div(chunks, 1 << width_bits);
    tiles_down = ceil_div(lines, tile_chunks >> width_bits);
    tiles = packed.matrices * tiles_down * tiles_along;
  }

  const std::byte* source = nullptr;  ///< Aligned to a chunk.
  std::int64_t origin = 0;            ///< The element whose indices are all 0.
  std::int64_t first_byte = 0, end_byte = 0;
  std::int64_t matrix_stride, line_stride, step;
  std::int64_t lines, length;
  std::byte* target;
  std::int64_t pitch, matrix_pitch;
  bool is_staged;
  int width_bits = 0;  ///< A tile is 2^`width_bits` chunks wide.
  std::int64_t tiles_along = 0, tiles_down = 0, tiles = 0;
};

/// A thread's share of a tile whose elements have `size` bytes. It reads the same chunk of a few
/// lines, numbered by `i`, so a warp's accesses are neighbours and addresses only need adding to.
template <int size>
class Share {
 public:
  static constexpr int chunk_length = chunk_bytes / size;

  constexpr Share(const Copy& copy, std::uint64_t tile, unsigned thread)
      : copy_(copy),
        thread_(thread),
        first_line_(thread >> copy.width_bits),
        line_step_(threads >> copy.width_bits),
        position_((thread - (first_line_ << copy.width_bits)) * chunk_length) {
    const std::uint64_t band = tile / copy.tiles_along;
    const auto matrix = static_cast<std::int64_t>(band / copy.tiles_down);
    const auto line =
        static_cast<std::int64_t>(band % copy.tiles_down) * (tile_chunks >> copy.width_bits);
    const auto position =
        static_cast<std::int64_t>(tile % copy.tiles_along << copy.width_bits) * chunk_length;
    lines_ = static_cast<unsigned>(std::min(copy.lines - line, std::int64_t{tile_chunks}));
    length_ = static_cast<unsigned>(std::min(copy.length - position, std::int64_t{tile_chunks}));
    start_ = copy.origin + matrix * copy.matrix_stride + (line + first_line_) * copy.line_stride +
             (position + position_) * copy.step;
    target_ = matrix * copy.matrix_pitch + (copy.is_staged ? position : line) * copy.pitch +
              (copy.is_staged ? line : position) * size;
  }

  [[nodiscard]] constexpr bool reads(int i) const {
    return line_of(i) < lines_ && position_ < length_;
  }

  [[nodiscard]] constexpr Run run(int i) const {
    return {start_ + i * (line_step_ * copy_.line_stride),
            static_cast<int>(std::min(length_ - position_, unsigned{chunk_length})) * size};
  }

  /// Whether a run can be cut from aligned chunks, without touching a byte that lies before the
  /// input's first element or after its last.
  [[nodiscard]] constexpr bool can_load_whole(const Run& run) const {
    return copy_.step == size && run.low() >= copy_.first_byte &&
           run.low() + (run.straddles() ? 2 : 1) * chunk_bytes <= copy_.end_byte;
  }

  /// Where a chunk goes if the copy is not staged...
  [[nodiscard]] constexpr std::int64_t target_of(int i) const {
    return target_ + line_of(i) * copy_.pitch + position_ * size;
  }

  /// ...and if it is.
  [[nodiscard]] constexpr int stage_of(int i) const {
    return staged_offset(line_of(i), position_, size);
  }

  /// A chunk of the target, to be collected from a staged tile.
  struct Column {
    bool exists;
    int stage;  ///< Of its first element. The others follow `staged_rows` elements apart.
    std::int64_t target;
  };

  [[nodiscard]] constexpr Column column(int i) const {
    const unsigned row = thread_ / staged_row_chunks + i * (threads / staged_row_chunks);
    const unsigned line = thread_ % staged_row_chunks * chunk_length;
    return {.exists = row < length_ && line < lines_,
            .stage = staged_offset(line, row, size),
            .target = target_ + row * copy_.pitch + line * size};
  }

 private:
  [[nodiscard]] constexpr unsigned line_of(int i) const { return first_line_ + i * line_step_; }

  const Copy& copy_;
  unsigned thread_;
  unsigned first_line_, line_step_, position_;  ///< Within the tile.
  unsigned lines_ = 0, length_ = 0;             ///< What remains of the input, or plenty.
  std::int64_t start_ = 0;                      ///< Of the thread's first run.
  std::int64_t target_ = 0;                     ///< Of the tile's corner.
};

}  // namespace tilewright::repack
