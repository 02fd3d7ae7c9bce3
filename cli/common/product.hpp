// A product as the user describes it: on the command line, or in a shape file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/internal.hpp"
#include "common/commands.hpp"
#include "common/mode.hpp"
#include "tilewright/explain.hpp"
#include "tilewright/quantized.hpp"

namespace tilewright::cli {

/// A batch of D[m,n] = A[m,k] B[k,n], each with its own dense operands and a row-major D.
struct Product {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DType dtype = f16;
  std::string layout = "rc";
  std::int64_t batch = 1;
  Hints hints{};
  bool sparse = false;  ///< B is a 2:4 weight. The layout says how it lies before it is packed.
  bool bias = false;
  Activation activation = Activation::none;
  std::optional<DType> out_dtype{};
  float beta = 0;  ///< Unless it is 0, C is D: the product is added in place.
  std::optional<quantized::Scheme> scheme{};  ///< B is a weight that is quantised so.
  bool quantize_input = false;

  [[nodiscard]] DType output_dtype() const { return out_dtype.value_or(default_output_of(dtype)); }
  [[nodiscard]] bool is_packed() const { return sparse || scheme; }
  [[nodiscard]] bool reads_c() const { return beta != 0; }
  [[nodiscard]] bool permits_tf32() const { return hints.tf32 && dtype == f32; }
  [[nodiscard]] bool has_bias_or_activation() const {
    return bias || activation != Activation::none;
  }
  [[nodiscard]] bool a_is_larger() const { return m > n; }

  /// The elements of the whole batch's A and B, and of its D.
  [[nodiscard]] std::int64_t inputs() const { return batch * (m + n) * k; }
  [[nodiscard]] std::int64_t outputs() const { return batch * m * n; }

  [[nodiscard]] std::size_t packed_bytes() const;          ///< Of B; 0 unless it is packed.
  [[nodiscard]] quantized::Shape quantized_shape() const;  ///< Of B, if it has a scheme.

  [[nodiscard]] double flops() const;        ///< Counting a sparse weight's zeros.
  [[nodiscard]] double bytes() const;        ///< Of A, B as it is read, C and D.
  [[nodiscard]] std::string shape() const;   ///< "16x2752x4096", or "8 of 64x64x64"
  [[nodiscard]] std::string format() const;  ///< "f16 rc", "f32 rc tf32" or "f16 rc 2:4 bias"
  [[nodiscard]] std::string label() const;   ///< The shape, then the format.

  /// It refers to this product and to `device`.
  [[nodiscard]] Query query(std::string_view device = {}) const;
};

/// The product as its calls in this mode describe it. It refers to `product`.
[[nodiscard]] Query query_in(Mode mode, const Product& product);

[[nodiscard]] std::string_view activation_name(Activation activation);

// Each of these throws a UsageError that names the cause.

[[nodiscard]] Product overridden(Product product, const Overrides& overrides);

/// `defaults` with the sizes in "MxNxK".
[[nodiscard]] Product parse_shape(std::string_view text, const Product& defaults);

/// The product with this `label`.
[[nodiscard]] Product parse_label(std::string_view text);

/// The products in a CSV file. `defaults` gives whatever a line leaves out.
[[nodiscard]] std::vector<Product> read_shape_file(const std::string& path,
                                                   const Product& defaults);

/// That the library takes the product on a device, as `explain` names it.
void require_support(const Product& product, std::string_view device = {});

}  // namespace tilewright::cli
