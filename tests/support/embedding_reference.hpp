// The right answers for embeddings: plain float64 loops over memory on the host.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "support/elements.hpp"
#include "tilewright/embedding.hpp"

namespace tilewright::test {

using embedding::Format;
using embedding::Optimizer;
using embedding::Pooling;
using embedding::Table;

inline constexpr std::array float_formats{Format::f32, Format::f16, Format::bf16};
inline constexpr std::array quantised_formats{Format::fbgemm_int8, Format::fbgemm_int4,
                                              Format::torch_int8, Format::torch_int4};
inline constexpr std::array all_formats{
    Format::f32,         Format::f16,        Format::bf16,      Format::fbgemm_int8,
    Format::fbgemm_int4, Format::torch_int8, Format::torch_int4};

[[nodiscard]] constexpr bool is_quantised(Format format) { return format > Format::bf16; }

/// The type of a row's elements. A quantised row is a row of bytes, for which e4m3 stands in.
[[nodiscard]] constexpr DType storage_of(Format format) {
  return is_quantised(format)    ? e4m3
         : format == Format::f32 ? f32
         : format == Format::f16 ? f16
                                 : bf16;
}

[[nodiscard]] std::string_view format_name(Format format);

/// Gives a quantised table random codes, and a scale and a bias for each row from `values`.
void fill_quantised(const Table& table, Values values, std::uint64_t seed);

/// Lists the values that a quantised table does not hold as closely as its format allows.
[[nodiscard]] std::string badly_quantised(const Table& table, const Matrix& values);

/// Each `wrong_` function lists the elements that a call cannot rightly have given, and is empty if
/// there are none. An element has its own bound, from the number and size of its terms and from the
/// types. For small integers the bound is zero.
class EmbeddingReference {
 public:
  EmbeddingReference(std::vector<Table> tables, const embedding::Options& options,
                     const embedding::Bags& bags);

  [[nodiscard]] bool meets_bad_bags() const { return meets_bad_bags_; }

  /// A bag with a fault must be NaN. Only max pooling has an `argmax`.
  [[nodiscard]] std::string wrong_output(const Matrix& output, const std::int32_t* argmax) const;

  [[nodiscard]] std::string wrong_rows_gradient(const Matrix& gradient, const Matrix& result) const;

  /// `result` is one row.
  [[nodiscard]] std::string wrong_norms(const Matrix& gradient, const Matrix& result) const;

  /// Of each row that a bag asks for.
  using RowGradients = std::map<std::int64_t, std::vector<double>>;

  /// Adds these bags' part to `sums`.
  void add_gradients(int table, const Matrix& gradient, RowGradients& sums) const;

  /// `result` is one row.
  [[nodiscard]] std::string wrong_weights_gradient(const Matrix& gradient,
                                                   const Matrix& result) const;

  /// A row that no index names must keep its bits, and so must its moment.
  [[nodiscard]] std::string wrong_update(int table, const Table& updated, const Matrix& gradient,
                                         const embedding::UpdateOptions& options) const;

 private:
  /// An index that counts.
  struct Hit {
    std::int64_t position;
    int table;
    std::int64_t row;
    std::int64_t output_row;
    std::int64_t output_col;  ///< The first of its feature's.
    double weight;
    std::int64_t divisor;
    bool is_padding;  ///< Which counts only without pooling.
  };

  /// A feature's columns in a row of the output.
  struct Place {
    std::int64_t row, col, dim;
  };

  void add_bag(const embedding::Options& options, const embedding::Bags& bags, int table,
               const Place& place, std::int64_t begin, std::int64_t end);
  [[nodiscard]] double slope(const Hit& hit, const Matrix& gradient, std::int64_t col) const;
  [[nodiscard]] auto totals_of(int table, const Matrix& gradient) const;

  std::vector<Table> tables_;
  std::vector<Hit> hits_;
  std::vector<Place> spoilt_;
  Pooling pooling_;
  const std::int32_t* argmax_;
  bool meets_bad_bags_ = false;
};

}  // namespace tilewright::test
