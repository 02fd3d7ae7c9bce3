// Non-owning, strided views of the caller's memory. Sizes and strides count elements.
#pragma once

#include <cstdint>

namespace tilewright {

enum class DType : std::uint8_t { f16, bf16, f32, e4m3 };

inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f32 = DType::f32;
inline constexpr DType e4m3 = DType::e4m3;  ///< fp8 with no infinities. For A and B only.

/// Where a view's memory lives, and so where the call runs.
struct Device {
  enum class Kind : std::uint8_t { gpu, host };

  Kind kind = Kind::gpu;
  int index = -1;  ///< Which GPU. If negative, each call asks the driver who owns the pointer.

  friend constexpr bool operator==(Device, Device) = default;
};

inline constexpr Device host{.kind = Device::Kind::host};

[[nodiscard]] constexpr Device gpu(int index) { return {.index = index}; }

/// Element (b, i, j) is `data[b * batch_stride + i * row_stride + j * col_stride]`. A stride may
/// be zero or negative.
struct Matrix {
  const void* data = nullptr;
  DType dtype = f32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  std::int64_t batch = 1;
  std::int64_t batch_stride = 0;
  Device device{};
  bool is_constant = false;

  [[nodiscard]] constexpr Matrix transposed() const {
    Matrix view = *this;
    view.rows = cols;
    view.cols = rows;
    view.row_stride = col_stride;
    view.col_stride = row_stride;
    return view;
  }

  /// `count` such matrices, `stride` elements apart.
  [[nodiscard]] constexpr Matrix batched(std::int64_t count, std::int64_t stride) const {
    Matrix view = *this;
    view.batch = count;
    view.batch_stride = stride;
    return view;
  }

  /// Promises that no work still running writes this operand, so that a kernel may start reading
  /// it before the previous kernel in the stream has ended.
  [[nodiscard]] constexpr Matrix constant() const {
    Matrix view = *this;
    view.is_constant = true;
    return view;
  }

  [[nodiscard]] constexpr Matrix on(Device where) const {
    Matrix view = *this;
    view.device = where;
    return view;
  }
};

/// Element i is `data[i * stride]`.
struct Vector {
  const void* data = nullptr;
  DType dtype = f32;
  std::int64_t size = 0;
  std::int64_t stride = 1;
  Device device{};

  [[nodiscard]] constexpr Vector on(Device where) const {
    Vector view = *this;
    view.device = where;
    return view;
  }
};

[[nodiscard]] constexpr Matrix strided(const void* data, DType dtype, std::int64_t rows,
                                       std::int64_t cols, std::int64_t row_stride,
                                       std::int64_t col_stride) {
  return {data, dtype, rows, cols, row_stride, col_stride};
}

[[nodiscard]] constexpr Matrix row_major(const void* data, DType dtype, std::int64_t rows,
                                         std::int64_t cols) {
  return strided(data, dtype, rows, cols, cols, 1);
}

[[nodiscard]] constexpr Matrix col_major(const void* data, DType dtype, std::int64_t rows,
                                         std::int64_t cols) {
  return strided(data, dtype, rows, cols, 1, rows);
}

[[nodiscard]] constexpr Vector vector_of(const void* data, DType dtype, std::int64_t size) {
  return {data, dtype, size};
}

}  // namespace tilewright
