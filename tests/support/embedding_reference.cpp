#include "support/embedding_reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <map>
#include <random>
#include <span>
#include <sstream>
#include <utility>

#include "support/error_bound.hpp"

namespace tilewright::test {
namespace {

/// Where the parts of a quantised row lie, in bytes. The bias follows the scale.
struct Packing {
  explicit Packing(const Table& table)
      : bits(table.format == Format::fbgemm_int8 || table.format == Format::torch_int8 ? 8 : 4),
        parameter_type(table.format == Format::torch_int8 ? f32 : f16),
        code_bytes(((table.dim * bits) + 7) / 8),
        codes(table.format == Format::fbgemm_int8 || table.format == Format::fbgemm_int4 ? 4 : 0),
        parameters(codes == 0 ? code_bytes : 0) {}

  [[nodiscard]] std::size_t parameter_bytes() const { return parameter_type == f32 ? 8 : 4; }

  int bits;
  DType parameter_type;
  std::int64_t code_bytes;
  std::int64_t codes;
  std::int64_t parameters;
};

std::uint8_t* start_of_row(const Table& table, std::int64_t row) {
  const std::int64_t stride = table.row_stride_bytes != 0
                                  ? table.row_stride_bytes
                                  : embedding::row_bytes(table.format, table.dim);
  return static_cast<std::uint8_t*>(const_cast<void*>(table.data)) + (row * stride);
}

/// Its value in a column is `scaled(col) + bias()`. A kernel may add the two up separately.
class Row {
 public:
  Row(const Table& table, std::int64_t row)
      : bytes_(start_of_row(table, row)), storage_(storage_of(table.format)), packing_(table) {
    if (!is_quantised(table.format)) return;
    alignas(float) std::array<std::byte, 8> pair{};
    std::memcpy(pair.data(), bytes_ + packing_.parameters, packing_.parameter_bytes());
    scale_ = load_element(pair.data(), packing_.parameter_type, 0);
    bias_ = load_element(pair.data(), packing_.parameter_type, 1);
  }

  [[nodiscard]] double scaled(std::int64_t col) const {
    if (storage_ != e4m3) return load_element(bytes_, storage_, col);
    const std::uint8_t* codes = bytes_ + packing_.codes;
    if (packing_.bits == 8) return scale_ * codes[col];
    return scale_ * (col % 2 == 0 ? codes[col / 2] % 16 : codes[col / 2] / 16);
  }

  [[nodiscard]] double bias() const { return bias_; }

 private:
  const std::uint8_t* bytes_;
  DType storage_;
  Packing packing_;
  double scale_ = 1;
  double bias_ = 0;
};

double element(const Matrix& view, std::int64_t row, std::int64_t col) {
  return load_element(view.data, view.dtype, (row * view.row_stride) + (col * view.col_stride));
}

std::int64_t element(const embedding::Integers& integers, std::int64_t position) {
  position *= integers.stride;
  return integers.bits == 32 ? static_cast<const std::int32_t*>(integers.data)[position]
                             : static_cast<const std::int64_t*>(integers.data)[position];
}

/// With those that the bags leave out.
std::vector<std::int64_t> all_offsets(const embedding::Bags& bags) {
  std::vector<std::int64_t> offsets(bags.count.value_or(bags.offsets.size));
  for (std::int64_t i = 0; i < std::ssize(offsets); ++i) {
    offsets[i] = bags.count ? i * bags.indices.size / *bags.count : element(bags.offsets, i);
  }
  if (bags.count || !bags.include_last_offset) offsets.push_back(bags.indices.size);
  return offsets;
}

/// A sum of products, each of which may be divided by a bag's length.
struct Total : Sum {
  std::int64_t terms = 0;

  void include(double product, std::int64_t divisor) {
    if (product == 0) return;
    add(product / static_cast<double>(divisor));
    integers &= divisor == 1;  // Multiplying by the reciprocal is allowed.
    ++terms;
  }

  [[nodiscard]] double bound() const { return error(terms + 3); }
};

struct Range {
  double low;
  double high;
};

/// Rounding is monotonic, so rounding the ends allows for one rounding and no more.
Range to_nearest(double value, double error, DType dtype) {
  if (!std::isfinite(value)) return {value, value};
  return {rounded(value - error, dtype), rounded(value + error, dtype)};
}

double rounded_down(double value, DType dtype) {
  const int exponent = std::max(std::ilogb(value), dtype == f16 ? -14 : -126);
  const double spacing = std::ldexp(1.0, exponent - (dtype == f16 ? 10 : 7));
  return std::floor(value / spacing) * spacing;
}

/// A 16-bit table may take either neighbour.
Range as_updated(double value, double error, DType dtype) {
  if (dtype == f32 || !std::isfinite(value)) return to_nearest(value, error, dtype);
  return {rounded_down(value - error, dtype), -rounded_down(-value - error, dtype)};
}

class FaultList {
 public:
  void judge(std::int64_t row, std::int64_t col, double found, Range right) {
    ++judged_;
    if (std::isnan(right.low) ? std::isnan(found) : right.low <= found && found <= right.high)
      return;
    if (++faults_ > 4) return;
    std::ostringstream text;
    text.precision(9);
    text << "  [" << row << ", " << col << "] is " << found << ", not " << right.low;
    if (right.low < right.high) text << " to " << right.high;
    first_few_ += text.str() + '\n';
  }

  [[nodiscard]] std::string text(const std::string& noun) const {
    if (faults_ == 0) return {};
    return std::to_string(faults_) + " of " + std::to_string(judged_) + ' ' + noun + '\n' +
           first_few_;
  }

 private:
  std::int64_t judged_ = 0;
  std::int64_t faults_ = 0;
  std::string first_few_;
};

std::string wrong_totals(const Matrix& found, const std::vector<Total>& totals) {
  FaultList faults;
  for (std::int64_t row = 0; row < found.rows; ++row) {
    for (std::int64_t col = 0; col < found.cols; ++col) {
      const Total& total = totals[(row * found.cols) + col];
      faults.judge(row, col, element(found, row, col),
                   to_nearest(total.value, total.bound(), found.dtype));
    }
  }
  return faults.text("elements");
}

struct Estimate {
  double value;
  double error;
};

Estimate next_moment(double moment, const std::vector<Total>& gradient) {
  const auto dim = static_cast<double>(gradient.size());
  double error = 0;
  for (const Total& each : gradient) {
    moment += each.value * each.value / dim;
    error += each.bound() * ((2 * std::abs(each.value)) + each.bound()) / dim;
  }
  return {moment, error + ((dim + 4) * ulp * moment)};
}

Estimate sgd_step(double weight, const Total& gradient, double lr) {
  Sum next;
  next.add(weight);
  next.add(-lr * gradient.value);
  return {next.value, (std::abs(lr) * gradient.bound()) + next.error(2)};
}

Estimate adagrad_step(double weight, const Total& gradient, Estimate moment,
                      const embedding::UpdateOptions& options) {
  const auto rate = [&](double at) {
    return options.lr / (std::sqrt(std::max(at, 0.0)) + options.eps);
  };
  const double step = rate(moment.value) * gradient.value;
  const double longest =
      rate(moment.value - moment.error) * (std::abs(gradient.value) + gradient.bound());
  return {weight - step, longest - std::abs(step) + (ulp * (std::abs(weight) + (6 * longest)))};
}

}  // namespace

std::string_view format_name(Format format) {
  constexpr std::array<std::string_view, all_formats.size()> names{
      "f32", "f16", "bf16", "fbgemm_int8", "fbgemm_int4", "torch_int8", "torch_int4"};
  return names.at(static_cast<std::size_t>(format));
}

void fill_quantised(const Table& table, Values values, std::uint64_t seed) {
  const Packing packing(table);
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> draw(values.low, values.high);
  for (std::int64_t row = 0; row < table.rows; ++row) {
    std::uint8_t* bytes = start_of_row(table, row);
    std::generate_n(bytes + packing.codes, packing.code_bytes, std::ref(random));
    alignas(float) std::array<std::byte, 8> pair{};
    for (int i = 0; i < 2; ++i) {
      const float value = draw(random);
      store_element(
          pair.data(), packing.parameter_type, i,
          values.integers ? std::round(value) : std::ldexp(value, i == 0 ? -packing.bits : 0));
    }
    std::memcpy(bytes + packing.parameters, pair.data(), packing.parameter_bytes());
  }
}

std::string badly_quantised(const Table& table, const Matrix& values) {
  const Packing packing(table);
  const double steps = (1 << packing.bits) - 1;
  FaultList faults;
  for (std::int64_t row = 0; row < table.rows; ++row) {
    double least = INFINITY;
    double greatest = -INFINITY;
    for (std::int64_t col = 0; col < table.dim; ++col) {
      least = std::min(least, element(values, row, col));
      greatest = std::max(greatest, element(values, row, col));
    }
    // Half a step, and what rounding the bias and the scale adds to it.
    const double size = std::abs(least) + (greatest - least);
    const double rounding =
        packing.parameter_type == f32 ? 0 : (0x1p-11 * size) + (0x1p-24 * steps);
    const double error = ((greatest - least) / steps / 2) + rounding + (4 * ulp * size);
    const Row stored(table, row);
    for (std::int64_t col = 0; col < table.dim; ++col) {
      const double value = element(values, row, col);
      faults.judge(row, col, stored.scaled(col) + stored.bias(), {value - error, value + error});
    }
  }
  return faults.text("values");
}

EmbeddingReference::EmbeddingReference(std::vector<Table> tables, const embedding::Options& options,
                                       const embedding::Bags& bags)
    : tables_(std::move(tables)), pooling_(options.pooling), argmax_(bags.argmax.data()) {
  const bool is_mapped = !options.feature_table.empty();
  const bool is_pooled = pooling_ != Pooling::none;
  const int features = static_cast<int>(is_mapped ? options.feature_table.size() : tables_.size());
  const std::vector<std::int64_t> offsets = all_offsets(bags);
  const std::int64_t count = std::ssize(offsets) - 1;
  const std::int64_t batch = count / features;
  std::vector<bool> is_sound(bags.indices.size, count == 0);  // In a good bag, or clear of all.
  Place place{};
  for (int feature = 0; feature < features; ++feature) {
    const int table = is_mapped ? options.feature_table[feature] : feature;
    place.dim = tables_[table].dim;
    for (place.row = 0; place.row < batch; ++place.row) {
      const std::int64_t bag = (feature * batch) + place.row;
      const std::int64_t begin = offsets[bag];
      const std::int64_t end = offsets[bag + 1];
      const bool is_last = bag + 1 == count;
      if (begin < 0 || end < begin || end > bags.indices.size ||
          (!bags.padded && ((bag == 0 && begin > 0) || (is_last && end < bags.indices.size)))) {
        meets_bad_bags_ = true;
        if (is_pooled) spoilt_.push_back(place);
        continue;
      }
      std::fill(is_sound.begin() + (bag == 0 ? 0 : begin),
                is_last ? is_sound.end() : is_sound.begin() + end, true);
      add_bag(options, bags, table, place, begin, end);
    }
    if (is_pooled) place.col += place.dim;
  }
  for (place.row = 0; !is_pooled && place.row < bags.indices.size; ++place.row) {
    if (!is_sound[place.row]) spoilt_.push_back(place);
  }
}

void EmbeddingReference::add_bag(const embedding::Options& options, const embedding::Bags& bags,
                                 int table, const Place& place, std::int64_t begin,
                                 std::int64_t end) {
  const bool is_pooled = pooling_ != Pooling::none;
  const std::int64_t first = std::ssize(hits_);
  std::int64_t bad = 0;
  for (std::int64_t position = begin; position < end; ++position) {
    const std::int64_t row = element(bags.indices, position);
    const std::int64_t output_row = is_pooled ? place.row : position;
    if (row < 0 || row >= tables_[table].rows) {
      if (options.skip_bad_indices) continue;
      meets_bad_bags_ = true;
      spoilt_.push_back({output_row, place.col, place.dim});
      ++bad;
      continue;
    }
    const bool is_padding = tables_[table].padding_index == row;
    if (is_padding && is_pooled) continue;
    hits_.push_back({.position = position,
                     .table = table,
                     .row = row,
                     .output_row = output_row,
                     .output_col = place.col,
                     .weight = bags.weights ? element(as_row(*bags.weights), 0, position) : 1,
                     .divisor = 1,
                     .is_padding = is_padding});
  }
  if (pooling_ != Pooling::mean) return;
  const bool counts_bad = !tables_[table].padding_index;  // Either will do: the bag is NaN.
  for (Hit& hit : std::span(hits_).subspan(first)) {
    hit.divisor = std::ssize(hits_) - first + (counts_bad ? bad : 0);
  }
}

double EmbeddingReference::slope(const Hit& hit, const Matrix& gradient, std::int64_t col) const {
  col += hit.output_col;
  const bool has_lost =
      argmax_ != nullptr && argmax_[(hit.output_row * gradient.cols) + col] != hit.position;
  return hit.is_padding || has_lost ? 0 : hit.weight * element(gradient, hit.output_row, col);
}

auto EmbeddingReference::totals_of(int table, const Matrix& gradient) const {
  const std::int64_t dim = tables_[table].dim;
  std::map<std::int64_t, std::vector<Total>> rows;
  for (const Hit& hit : hits_) {
    if (hit.table != table || hit.is_padding) continue;
    std::vector<Total>& totals = rows.try_emplace(hit.row, dim).first->second;
    for (std::int64_t col = 0; col < dim; ++col) {
      totals[col].include(slope(hit, gradient, col), hit.divisor);
    }
  }
  return rows;
}

void EmbeddingReference::add_gradients(int table, const Matrix& gradient,
                                       RowGradients& sums) const {
  for (const auto& [row, totals] : totals_of(table, gradient)) {
    std::vector<double>& sum = sums.try_emplace(row, totals.size()).first->second;
    for (std::size_t col = 0; col < totals.size(); ++col) sum[col] += totals[col].value;
  }
}

std::string EmbeddingReference::wrong_output(const Matrix& output,
                                             const std::int32_t* argmax) const {
  std::vector<Total> totals(output.rows * output.cols);
  std::vector<std::int64_t> winners(totals.size(), -1);
  for (const Hit& hit : hits_) {
    const Row row(tables_[hit.table], hit.row);
    for (std::int64_t col = 0; col < tables_[hit.table].dim; ++col) {
      const std::int64_t at = (hit.output_row * output.cols) + hit.output_col + col;
      if (pooling_ == Pooling::max) {
        const auto value = static_cast<float>(row.scaled(col) + row.bias());
        const bool wins = winners[at] < 0 || value > static_cast<float>(totals[at].value);
        if (!wins) continue;
        winners[at] = hit.position;
        totals[at] = {};
      }
      totals[at].include(hit.weight * row.scaled(col), hit.divisor);
      totals[at].include(hit.weight * row.bias(), hit.divisor);
    }
  }
  for (const auto& [row, first, dim] : spoilt_) {
    for (std::int64_t col = 0; col < dim; ++col) totals[(row * output.cols) + first + col].add(NAN);
  }
  FaultList faults;
  for (std::int64_t at = 0; argmax != nullptr && at < std::ssize(winners); ++at) {
    const auto winner = static_cast<double>(winners[at]);
    faults.judge(at / output.cols, at % output.cols, argmax[at], {winner, winner});
  }
  return wrong_totals(output, totals) + faults.text("of argmax");
}

std::string EmbeddingReference::wrong_rows_gradient(const Matrix& gradient,
                                                    const Matrix& result) const {
  std::vector<Total> totals(result.rows * result.cols);
  for (const Hit& hit : hits_) {
    for (std::int64_t col = 0; col < tables_[hit.table].dim; ++col) {
      totals[(hit.position * result.cols) + col].include(slope(hit, gradient, col), hit.divisor);
    }
  }
  return wrong_totals(result, totals);
}

std::string EmbeddingReference::wrong_norms(const Matrix& gradient, const Matrix& result) const {
  FaultList faults;
  for (int table = 0; table < result.cols; ++table) {
    Total squares;
    double error = 0;
    for (const auto& [row, totals] : totals_of(table, gradient)) {
      for (const Total& each : totals) {
        squares.include(each.value * each.value, 1);
        error += each.bound() * ((2 * std::abs(each.value)) + each.bound());
      }
    }
    if (error > 0) squares.integers = false;
    faults.judge(0, table, element(result, 0, table),
                 to_nearest(meets_bad_bags_ ? NAN : squares.value, error + squares.bound(), f32));
  }
  return faults.text("norms");
}

std::string EmbeddingReference::wrong_weights_gradient(const Matrix& gradient,
                                                       const Matrix& result) const {
  std::vector<Total> totals(result.cols);
  for (const Hit& hit : hits_) {
    const Row row(tables_[hit.table], hit.row);
    for (std::int64_t col = 0; col < tables_[hit.table].dim; ++col) {
      const double given = element(gradient, hit.output_row, hit.output_col + col);
      totals[hit.position].include(given * row.scaled(col), hit.divisor);
      totals[hit.position].include(given * row.bias(), hit.divisor);
    }
  }
  return wrong_totals(result, totals);
}

std::string EmbeddingReference::wrong_update(int table, const Table& updated,
                                             const Matrix& gradient,
                                             const embedding::UpdateOptions& options) const {
  const Table& old = tables_[table];
  auto gradients = totals_of(table, gradient);
  if (meets_bad_bags_) gradients.clear();

  const bool is_adagrad = options.optimizer == Optimizer::rowwise_adagrad;
  const std::size_t row_size = embedding::row_bytes(old.format, old.dim);
  FaultList weights;
  FaultList moments;
  std::string disturbed;
  for (std::int64_t row = 0; row < old.rows; ++row) {
    const auto found = gradients.find(row);
    const bool is_hit = found != gradients.end();
    Estimate moment{old.moments[row], 0};
    if (is_hit && is_adagrad) moment = next_moment(moment.value, found->second);
    moments.judge(row, 0, updated.moments[row], to_nearest(moment.value, moment.error, f32));
    if (!is_hit) {
      if (std::memcmp(start_of_row(updated, row), start_of_row(old, row), row_size) != 0) {
        disturbed = "row " + std::to_string(row) + " changed, though no index names it\n";
      }
      continue;
    }
    const Row before(old, row);
    const Row after(updated, row);
    for (std::int64_t col = 0; col < old.dim; ++col) {
      const Total& total = found->second[col];
      const Estimate next = is_adagrad ? adagrad_step(before.scaled(col), total, moment, options)
                                       : sgd_step(before.scaled(col), total, options.lr);
      weights.judge(row, col, after.scaled(col),
                    as_updated(next.value, next.error, storage_of(old.format)));
    }
  }
  return weights.text("updated elements") + moments.text("moments") + disturbed;
}

}  // namespace tilewright::test
