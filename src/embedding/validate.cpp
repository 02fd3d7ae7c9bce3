#include "embedding/validate.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "core/overlap.hpp"
#include "core/validate.hpp"

namespace tilewright::embedding {
namespace {

void check_sizes(std::string_view name, const Integers& integers) {
  if (integers.bits != 32 && integers.bits != 64) {
    reject(name, " have ", integers.bits, " bits, but must have 32 or 64");
  }
  if (integers.size < 0 || integers.size > INT32_MAX) {
    reject("there are ", integers.size, " ", name, ", but a call takes from 0 to 2^31 - 1");
  }
}

Argument memory_of(const std::string& name, const Integers& integers) {
  if (integers.size > 0) {
    if (integers.data == nullptr) reject(name, " have a size, but their pointer is null");
    require_aligned(name, integers.data, integers.bits / 8);
  }
  const int words = integers.bits / 32;
  if (std::abs(static_cast<double>(integers.stride)) * static_cast<double>(integers.size) >
      0x1p58) {
    reject(name, " have a stride of ", integers.stride, ", which is too large for any memory");
  }
  const std::int64_t stride = integers.size > 1 ? integers.stride * words : 0;
  return {name, strided(integers.data, f32, integers.size, words, stride, 1).on(integers.device)};
}

IntegerArray array_of(const Integers& integers) {
  // A stride that would wrap is refused with the memory, before any use.
  const auto stride = static_cast<std::uint64_t>(integers.stride) * (integers.bits / 8);
  return {integers.data, static_cast<std::int64_t>(stride), static_cast<int>(integers.size),
          integers.bits == 64};
}

/// F * B.
int count_bags(const Bags& bags, std::int64_t features) {
  const std::int64_t indices = bags.indices.size;
  const std::int64_t offsets = bags.offsets.size;
  if (bags.count) {
    const std::int64_t count = *bags.count;
    if (offsets > 0) reject("the bags have both a count and offsets: give one or the other");
    if (count < 0 || count >= INT32_MAX || count % features != 0) {
      reject("the count of bags is ", count, ", but ", features, " features and B samples need ",
             features, " * B, below 2^31 - 1");
    }
    if (count == 0 ? indices > 0 : indices % count != 0) {
      reject(indices, " indices are not ", count, " bags of one length");
    }
    return static_cast<int>(count);
  }
  const bool has_last = bags.include_last_offset;
  const std::int64_t count = offsets - (has_last ? 1 : 0);
  if (count < 0 || count % features != 0) {
    reject("there are ", offsets, " offsets, but ", features, " features and B samples need ",
           features, " * B",
           has_last ? " + 1, as include_last_offset is on" : ", as include_last_offset is off");
  }
  if (has_last && count == 0 && indices > 0 && !bags.padded) {
    reject("there are ", indices, " indices, but one offset and so no bags: turn off ",
           "include_last_offset if they are a bag, or set padded if they are padding");
  }
  return static_cast<int>(count);
}

}  // namespace

void require_aligned(std::string_view name, const void* data, int bytes) {
  if (reinterpret_cast<std::uintptr_t>(data) % bytes != 0) {
    reject("the pointer of ", name, " is not aligned to the ", bytes, " bytes of its type");
  }
}

void validate_row(std::string_view name, Format format, std::int64_t dim) {
  if (format > Format::torch_int4) {
    reject(name, " has an unknown format: use f32, f16, bf16, fbgemm_int8, fbgemm_int4, ",
           "torch_int8 or torch_int4");
  }
  if (dim < 1 || dim > max_dim)
    reject(name, " has a dim of ", dim, ", but it must be from 1 to 2^28");
}

Argument validate_table(const std::string& name, const Table& table) {
  validate_row(name, table.format, table.dim);
  if (table.rows < 0 || table.rows > max_rows) {
    reject(name, " has ", table.rows, " rows, but must have from 0 to 2^32 - 1");
  }
  const RowLayout layout(table.format, static_cast<int>(table.dim));
  const int item_bytes = layout.bytes_of(1);
  if (const std::int64_t stride = table.row_stride_bytes; stride != 0) {
    if (stride < layout.used_bytes || std::cmp_greater(stride, UINT32_MAX) ||
        stride % item_bytes != 0) {
      reject(name, " has a row stride of ", stride, " bytes, but it must be a multiple of ",
             item_bytes, " from ", layout.used_bytes, " to 2^32 - 1");
    }
  }
  if (const auto padding = table.padding_index;
      padding && (*padding < 0 || *padding >= table.rows)) {
    reject(name, " has a padding index of ", *padding, ", but it must be one of its ", table.rows,
           " rows");
  }
  const Rows rows(table);
  const Matrix bytes =
      strided(table.data, e4m3, table.rows, rows.owned_bytes(), rows.stride, 1).on(table.device);
  validate_matrix(name, bytes);
  if (table.rows > 0) {
    if (table.data == nullptr) reject(name, " has rows, but its pointer is null");
    require_aligned(name, table.data, item_bytes);
    require_aligned(name + "'s moments", table.moments, sizeof(float));
  }
  return {name, bytes};
}

void validate_values(std::string_view name, const Matrix& view) {
  validate_matrix(name, view);
  if (view.dtype == e4m3) reject(name, " is e4m3, but it must be f32, f16 or bf16");
  validate_pointer(name, view);
}

Argument validate_for_each_index(const std::string& name, const Vector& vector, const Bags& bags) {
  if (vector.size != bags.indices.size) {
    reject(name, " must have a value for each of the ", bags.indices.size, " indices, not ",
           vector.size);
  }
  validate_values(name, as_row(vector));
  return {name, as_row(vector)};
}

std::vector<Feature> features_of(std::span<const Table> tables, const Options& options) {
  if (tables.empty()) reject("there are no tables: give at least one");
  if (options.pooling > Pooling::max) reject("unknown pooling: use sum, mean, max or none");
  const std::span<const int> given = options.feature_table;
  const std::int64_t count = given.empty() ? std::ssize(tables) : std::ssize(given);
  if (count > max_features) reject("there are ", count, " features, but the limit is 2^20");

  std::vector<Feature> features;
  std::int64_t column = 0;
  for (int feature = 0; feature < count; ++feature) {
    const int number = given.empty() ? feature : given[feature];
    if (number < 0 || number >= std::ssize(tables)) {
      reject("feature_table[", feature, "] is ", number, ", but there are ", tables.size(),
             " tables");
    }
    const Table& table = tables[number];
    features.push_back({Rows(table),
                        static_cast<std::uint32_t>(table.padding_index.value_or(no_row)), number,
                        static_cast<int>(column)});
    if (options.pooling != Pooling::none) {
      column += table.dim;
      if (column > INT32_MAX) reject("the features' dims add up to over 2^31 - 1");
    } else if (const Feature& first = features.front(); table.dim != first.rows.dim) {
      reject("without pooling the features must have one dim, but table ", first.table, " has ",
             first.rows.dim, " and table ", number, " has ", table.dim);
    }
  }
  return features;
}

Job job_of(const Bags& bags, std::size_t features, const Options& options) {
  check_sizes("indices", bags.indices);
  check_sizes("offsets", bags.offsets);
  const bool is_max = options.pooling == Pooling::max;
  if (is_max && bags.weights) reject("max pooling takes no weights");
  if (!is_max && !bags.argmax.empty()) reject("argmax is only for max pooling");
  const auto feature_count = static_cast<int>(features);
  const int count = count_bags(bags, feature_count);
  return {.indices = array_of(bags.indices),
          .offsets = array_of(bags.offsets),
          .weights = bags.weights.value_or(Vector()),
          .bag_count = count,
          .fixed_length = bags.count && count > 0 ? static_cast<int>(bags.indices.size / count) : 0,
          .samples = Divisor(std::max(count / feature_count, 1)),
          .pooling = options.pooling,
          .is_padded = bags.padded,
          .skips_bad_indices = options.skip_bad_indices,
          .argmax = bags.argmax.empty() ? nullptr : bags.argmax.data()};
}

Arguments validate_memory(const Bags& bags) {
  Arguments arguments{memory_of("indices", bags.indices)};
  if (bags.offsets.size > 0) arguments.push_back(memory_of("offsets", bags.offsets));
  if (bags.weights) arguments.push_back(validate_for_each_index("weights", *bags.weights, bags));
  return arguments;
}

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(const Arguments& arguments,
                                                                std::size_t written) {
  struct Extent {
    std::intptr_t begin, end;
    std::size_t number;
  };
  std::vector<Extent> extents;
  for (std::size_t number = 0; number < arguments.size(); ++number) {
    const Matrix& view = arguments[number].view;
    if (is_empty(view)) continue;
    const auto first = reinterpret_cast<std::intptr_t>(view.data);
    Extent extent{first, first + size_of(view.dtype), number};
    for (const std::int64_t reach :
         {(view.rows - 1) * view.row_stride, (view.cols - 1) * view.col_stride}) {
      (reach < 0 ? extent.begin : extent.end) += reach * size_of(view.dtype);
    }
    extents.push_back(extent);
  }
  // Each can meet only those that start before its end.
  std::ranges::stable_sort(extents, {}, &Extent::begin);
  for (auto one = extents.begin(); one != extents.end(); ++one) {
    for (auto other = one + 1; other != extents.end() && other->begin < one->end; ++other) {
      const auto [first, second] = std::minmax(one->number, other->number);
      if (first < written && overlaps(arguments[first].view, arguments[second].view)) {
        return std::pair(first, second);
      }
    }
  }
  return std::nullopt;
}

}  // namespace tilewright::embedding
