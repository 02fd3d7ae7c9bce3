// How an input of a product is stored.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/dtype.hpp"
#include "core/encoding.hpp"

namespace tilewright {

/// What validation and selection know of a format. Its policy class in src/formats has the rest.
struct Format {
  [[nodiscard]] constexpr bool is_packed() const;
  [[nodiscard]] constexpr bool is_quantized() const { return code_bits != 0; }

  std::string_view name;          ///< As the names of its kernels have it.
  std::string_view label;         ///< As people know it.
  std::span<const DType> dtypes;  ///< That it can be decoded to.
  /// For each element, with its share of any metadata. If it is quantised, of a typical `Encoding`.
  double (*bits)(DType);
  int sparsity = 1;   ///< Columns of K for each that the tensor cores multiply.
  int code_bits = 0;  ///< If it is quantised.
  /// Why a kernel is ruled out: it is for this format, or the weight is in it.
  std::string_view takes_only = "it takes only a packed weight";
  std::string_view takes_no = "it takes no weight in this format";
};

/// A strided matrix.
struct Unpacked {
  static constexpr double bits(DType dtype) { return bits_of(dtype); }
  static constexpr Format format{.name = "", .label = "dense", .dtypes = all_dtypes, .bits = bits};
};

inline constexpr const Format* dense_format = &Unpacked::format;

constexpr bool Format::is_packed() const { return this != dense_format; }

/// The axis along which an input can be read in aligned 16-byte vectors.
enum class Major : std::uint8_t {
  k,
  mn,    ///< M for A, N for B.
  none,  ///< No unit stride, or a pointer or another stride that is no multiple of 16 bytes.
};

/// An input, without its sizes and its address.
struct Descriptor {
  DType dtype = f32;  ///< As the tensor cores take it.
  const Format* format = dense_format;
  Major major = Major::none;  ///< A packed weight is K-major, and its strides mean nothing.
  bool is_shared = false;     ///< There are several products, and all read the same matrix.
  bool is_constant = false;   ///< It may be read before the previous kernel has ended.
  /// Tokens that no kernel can take as they are: they must be gathered, or quantised.
  bool is_staged = false;
  std::optional<Encoding> encoding{};  ///< Of a quantised weight.

  [[nodiscard]] constexpr bool is_packed() const { return format->is_packed(); }
  [[nodiscard]] constexpr double bits() const {
    return encoding ? 8.0 * encoding->bytes() / (Encoding::rows * Encoding::cols)
                    : format->bits(dtype);
  }

  friend constexpr bool operator==(const Descriptor&, const Descriptor&) = default;
};

}  // namespace tilewright
