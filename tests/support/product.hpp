// A whole product, described in one aggregate.
#pragma once

#include <cstdint>
#include <optional>

#include "support/elements.hpp"
#include "tilewright/matmul.hpp"
#include "tilewright/scheme.hpp"
#include "tilewright/view.hpp"

namespace tilewright::test {

enum class Order : std::uint8_t { rows, columns };

/// How an operand lies in memory. Unless told otherwise, each row or column starts on a multiple
/// of 16 bytes, as the tuned kernels want.
struct Layout {
  Order order = Order::rows;
  bool packed = false;      ///< The leading dimension is not rounded up.
  std::int64_t pad = 0;     ///< Elements added to the leading dimension.
  std::int64_t gap = 0;     ///< Elements added to the batch stride.
  std::int64_t offset = 0;  ///< Elements past an aligned address.
  // Factors of the strides: 0 broadcasts an axis, -1 reverses it, 2 skips every other place.
  int row_step = 1;
  int col_step = 1;
  int batch_step = 1;
  bool shared = false;  ///< A batch of one, whatever D's is.
  bool constant = false;
};

inline constexpr Layout by_rows{};
inline constexpr Layout by_columns{.order = Order::columns};
inline constexpr Layout one_value{.shared = true};  ///< For a scale.

struct Epilogue {
  float alpha = 1;
  float beta = 0;
  std::optional<Layout> c{};
  bool in_place = false;  ///< C is D.
  std::optional<Layout> bias{};
  bool f32_addends = false;  ///< C and the bias are f32, whatever A is.
  Activation activation = Activation::none;
  std::optional<Layout> scale_a{};
  std::optional<Layout> scale_b{};
};

/// Whether B is a 2:4 weight, and who packs it.
enum class Sparsity : std::uint8_t {
  dense,
  packed,         ///< By the device that multiplies it.
  packed_on_host  ///< And then copied, so that the library has not yet touched the GPU.
};

/// The sizes of a quantised weight's scales: such that its values are near 1, or at an end of what
/// their type holds while the values stay finite.
enum class Scales : std::uint8_t { ordinary, least, greatest };

/// How B is quantised.
struct Coding {
  quantized::Scheme scheme{};
  bool quantize_input = false;
  Scales scales = Scales::ordinary;
  bool packed_on_host = false;  ///< As in `Sparsity`.
};

struct Product {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  std::int64_t batch = 1;
  DType dtype = f16;
  Sparsity sparsity = Sparsity::dense;  ///< A 2:4 B has only its layout's order and promise.
  std::optional<Coding> coding{};       ///< A quantised B has only its promise.
  Hints hints{};
  std::optional<DType> out_dtype{};  ///< By default that of A, or bf16 for e4m3.
  Layout a = by_rows;
  Layout b = by_columns;
  Layout d = by_rows;
  Epilogue epilogue{};
  Values values = small_integers;
  std::uint64_t seed = 0;
  bool own_workspace = true;  ///< If false, the library allocates it.
  bool tight = false;         ///< No guard bands: allocations end where their operands do.

  [[nodiscard]] constexpr bool is_sparse() const { return sparsity != Sparsity::dense; }
  [[nodiscard]] constexpr bool is_packed() const { return is_sparse() || coding; }

  /// The same, with a weight that the GPU does not pack.
  [[nodiscard]] constexpr Product packed_on_host() const {
    Product product = *this;
    if (is_sparse()) product.sparsity = Sparsity::packed_on_host;
    if (product.coding) product.coding->packed_on_host = true;
    return product;
  }
};

}  // namespace tilewright::test
