#include <algorithm>
#include <functional>
#include <initializer_list>
#include <vector>

#include "api/range.hpp"
#include "api/site.hpp"
#include "core/message.hpp"
#include "core/validate.hpp"
#include "formats/quantized/expand.hpp"
#include "formats/quantized/order.hpp"
#include "formats/quantized/run.hpp"
#include "formats/quantized/stored.hpp"
#include "tilewright/quantized.hpp"

namespace tilewright::quantized {
namespace {

/// Runs passes to their end, and throws if they find a fault.
void finish(const Site& site, std::initializer_list<Pass> passes, const Job& job) {
  const Fault::Rank rank =
      site.is_host() ? run_on_host(passes, job) : run_on_gpu(passes, job, site.context());
  if (rank != Fault::none) reject(describe(Fault::ranked(rank, job), job));
}

NamedView bytes_of(const Weight& packed) {
  return bytes_named("the packed weight", packed.data, packed_bytes(packed.shape), packed.device);
}

/// The shape must be valid.
void validate_dense(const Matrix& weight, const Shape& shape) {
  if (weight.batch != shape.experts.value_or(1) || weight.rows != shape.rows ||
      weight.cols != shape.cols) {
    reject("sizes do not match: weight is ", weight.batch == 1 ? "" : concat(weight.batch, "x"),
           weight.rows, "x", weight.cols, ", but the shape is that of ", describe(shape));
  }
  if (weight.dtype != f16 && weight.dtype != bf16 && weight.dtype != f32)
    reject("weight is ", name_of(weight.dtype), ", but it must be f16, bf16 or f32");
  if (is_empty(weight)) return;
  validate_matrix("weight", weight.batched(1, 0));
  validate_matrix("weight's batch", strided(nullptr, f32, weight.batch, 1, weight.batch_stride, 0));
  validate_pointer("weight", weight);
}

/// A job on the arrays, with no storage and no filler yet.
Job job_for(const Codes& codes) {
  Shape shape = codes.shape;
  shape.filler_cols = 0;
  validate_shape(shape);
  Job job(shape, count_groups(shape, codes.group_count), nullptr);
  job.parts = codes;
  return job;
}

/// An array that the scheme has no use for is empty, and its pointer must be null.
NamedView array_named(std::string_view name, bool is_used, const void* data, DType dtype,
                      std::int64_t rows, std::int64_t cols, Device device) {
  if (!is_used && data != nullptr) reject(name, " is given, but the scheme has none");
  const NamedView array{name, row_major(data, dtype, is_used ? rows : 0, cols).on(device)};
  validate_matrix(name, array.view);
  validate_pointer(name, array.view);
  return array;
}

NamedView groups_of(const Job& job) {
  return array_named("groups", job.shape.scheme.is_reordered, job.parts.groups, f32,
                     job.layout.experts, job.shape.cols, job.parts.device);
}

std::vector<NamedView> arrays_of(const Job& job) {
  const Codes& parts = job.parts;
  const std::int64_t rows = job.layout.experts * job.shape.rows;
  return {array_named("codes", true, parts.codes, e4m3, rows, job.shape.cols, parts.device),
          array_named("scales", true, parts.scales, job.brick.scale_dtype,
                      job.layout.experts * job.scale_rows(), job.group_count, parts.device),
          array_named("zero_points", job.brick.has_zero_points, parts.zero_points, e4m3, rows,
                      job.group_count, parts.device),
          array_named("global_scales", job.brick.format == Quantization::nvfp4, parts.global_scales,
                      f32, rows, 1, parts.device),
          groups_of(job)};
}

std::vector<std::int32_t> fetch(const Site& site, const void* from, std::int64_t count) {
  std::vector<std::int32_t> numbers(count);
  site.copy(numbers.data(), from, numbers.size() * sizeof(std::int32_t));
  return numbers;
}

void put(const Site& site, const void* to, const std::vector<std::int32_t>& numbers) {
  site.copy(const_cast<void*>(to), numbers.data(), numbers.size() * sizeof(std::int32_t));
}

ColumnOrder order_of_parts(const Site& site, const Job& job) {
  if (!job.shape.scheme.is_reordered) return {};
  return sort_columns(job.shape, fetch(site, job.parts.groups, job.layout.experts * job.shape.cols),
                      job.group_count);
}

/// Each column's group. Throws if the stored order is not sound.
std::vector<std::int32_t> stored_groups(const Site& site, const Job& job) {
  const Layout& layout = job.layout;
  const ColumnOrder order{
      job.shape.filler_cols,
      fetch(site, job.stored + layout.order, layout.experts * layout.stored_cols),
      fetch(site, job.stored + layout.groups, layout.experts * layout.cells)};
  return groups_in(job.shape, order, job.group_count);
}

void verify_gaps(const Site& site, const Job& job) {
  for (const auto& [begin, end] : job.layout.gaps()) {
    if (std::ranges::any_of(fetch(site, job.stored + begin, (end - begin) / 4), std::identity{}))
      reject("the packed weight is corrupt: bytes ", begin, " to ", end - 1, " are not all zero");
  }
}

Shape filled(Shape shape, const ColumnOrder& order) {
  shape.filler_cols = order.filler_cols;
  validate_shape(shape);
  return shape;
}

/// Clears the storage, and writes the header.
void open_storage(const Site& site, const Job& job) {
  const Header header = header_of(job.shape, job.group_count);
  site.clear(job.stored, job.layout.bytes());
  site.copy(job.stored, &header, sizeof(header));
}

/// Whether the products' own kernel can unpack, which is far quicker. A backward pass does so on
/// every step.
bool can_expand([[maybe_unused]] const Job& job) {
#ifdef __HIP_PLATFORM_AMD__
  return false;
#else
  const Matrix& dense = job.dense;
  return !is_empty(dense) && !job.shape.scheme.is_reordered && dense.col_stride == 1 &&
         dense.cols % 16 == 0 && reinterpret_cast<std::uintptr_t>(dense.data) % 16 == 0 &&
         dense.row_stride % 8 == 0 && dense.batch == 1;
#endif
}

void expand(const Job& job, const LaunchContext& context) {
  const Matrix& dense = job.dense;
  launch_expand({.bricks = job.stored + Layout::bricks,
                 .codebook = {job.layout.encoding, job.section<RowScales>(job.layout.rows)},
                 .rows = dense.rows,
                 .cols = dense.cols,
                 .target = {dense.data, 0, dense.row_stride, 1, dense.dtype}},
                context);
}

}  // namespace

std::size_t packed_bytes(const Shape& shape) {
  validate_shape(shape);
  return Layout(shape).bytes();
}

Shape shape_of(const Codes& codes, Stream stream) {
  const Job job = job_for(codes);
  if (!job.shape.scheme.is_reordered) return job.shape;
  const NamedView groups = groups_of(job);
  const Site site({groups}, stream);
  site.refuse_capture("shape_of");
  return filled(job.shape, order_of_parts(site, job));
}

Weight quantize(const Matrix& weight, const Shape& shape, std::span<std::byte> storage,
                Stream stream) {
  const Range range("quantized::quantize");
  const std::size_t bytes = packed_bytes(shape);
  if (shape.scheme.is_reordered)
    reject("quantize cannot choose an order for the columns: pack a reordered weight's codes");
  validate_dense(weight, shape);
  if (weight.dtype != shape.dtype) {
    reject("types do not match: weight is ", name_of(weight.dtype), ", but the shape's dtype is ",
           name_of(shape.dtype));
  }
  const NamedView output = storage_for(describe(shape), bytes, storage, weight.device);
  validate_apart(output.name, output.view, "weight", weight);
  const Site site({{"weight", weight}}, stream);
  site.refuse_capture("quantize");
  site.require_owner(output);

  using enum Pass;
  Job job(shape, count_groups(shape, 0), storage.data());
  job.dense = weight;
  finish(site, {check_weight}, job);
  open_storage(site, job);
  if (shape.scheme.format == Quantization::nvfp4)
    finish(site, {measure_rows, choose_global_scales}, job);
  finish(site, {choose_scales, close_rows, round_codes, sum_pages}, job);
  return {storage.data(), shape, site.device()};
}

Weight pack(const Codes& codes, std::span<std::byte> storage, Stream stream) {
  const Range range("quantized::pack");
  const Job input = job_for(codes);
  const std::vector<NamedView> arrays = arrays_of(input);
  const Site site(arrays, stream);
  site.refuse_capture("pack");
  for (const NamedView& array : arrays) site.require_owner(array);

  const ColumnOrder order = order_of_parts(site, input);
  Job job(filled(input.shape, order), input.group_count, storage.data());
  job.parts = codes;
  const NamedView output =
      storage_for(describe(job.shape), job.layout.bytes(), storage, codes.device);
  for (const auto& [name, view] : arrays) validate_apart(output.name, output.view, name, view);
  site.require_owner(output);

  finish(site, {Pass::check_scales, Pass::check_codes}, input);
  open_storage(site, job);
  put(site, job.stored + job.layout.order, order.columns);
  put(site, job.stored + job.layout.groups, order.groups);
  finish(site, {Pass::pack_scales, Pass::close_rows, Pass::pack_codes, Pass::sum_pages}, job);
  return {storage.data(), job.shape, site.device()};
}

Weight load(std::span<const std::byte> stored, Device device, Stream stream) {
  const Range range("quantized::load");
  const NamedView input = bytes_named("the packed weight", stored.data(), stored.size(), device);
  const Site site({input}, stream);
  site.refuse_capture("load");
  if (device.index >= 0) site.require_owner(input);

  Header header;
  site.copy(&header, stored.data(), std::min(stored.size(), sizeof(header)));
  const Job job(read_header(header, stored.size()), header.group_count, stored.data());
  finish(site, {Pass::verify_pages}, job);
  verify_gaps(site, job);
  if (job.shape.scheme.is_reordered) stored_groups(site, job);
  finish(site, {Pass::verify_scales, Pass::verify_codes}, job);
  return {stored.data(), job.shape, site.device()};
}

void unpack(const Weight& packed, const Matrix& weight, Stream stream) {
  const Range range("quantized::unpack");
  const NamedView input = bytes_of(packed);
  validate_dense(weight, packed.shape);
  validate_apart("weight", weight, input.name, input.view);
  validate_writable("weight", weight);
  const Site site({input, {"weight", weight}}, stream);

  Job job(packed.shape, 0, packed.data);
  job.dense = weight;
  if (site.is_host()) {
    finish(site, {Pass::unpack_values}, job);
  } else if (can_expand(job)) {
    expand(job, site.context());
  } else {
    launch(Pass::unpack_values, job, site.context());
  }
}

std::int64_t group_count(const Weight& packed, Stream stream) {
  const NamedView input = bytes_of(packed);
  if (!packed.shape.scheme.is_reordered) return count_groups(packed.shape, 0);
  const Site site({input}, stream);
  site.refuse_capture("group_count");
  Header header;
  site.copy(&header, packed.data, sizeof(header));
  return count_groups(packed.shape, header.group_count);
}

void unpack_codes(const Weight& packed, const Codes& codes, Stream stream) {
  const Range range("quantized::unpack_codes");
  const NamedView input = bytes_of(packed);
  const Job output = job_for(codes);
  if (output.shape != filled(packed.shape, {}))
    reject("the shape of the codes is not that of the packed weight");
  const std::vector<NamedView> arrays = arrays_of(output);
  std::vector views{input};
  for (const NamedView& array : arrays) {
    for (const auto& [name, view] : views) validate_apart(array.name, array.view, name, view);
    views.push_back(array);
  }
  const Site site(views, stream);
  site.refuse_capture("unpack_codes");
  for (const NamedView& array : arrays) site.require_owner(array);
  if (const std::int64_t count = group_count(packed, stream); count != output.group_count)
    reject("group_count is ", output.group_count, ", but the packed weight has ", count, " groups");

  Job job(packed.shape, output.group_count, packed.data);
  job.parts = codes;
  if (job.shape.scheme.is_reordered) {
    const std::vector groups = stored_groups(site, job);
    for (const auto& [name, view] : arrays) {  // For the groups that have no columns.
      site.clear(const_cast<void*>(view.data), view.rows * view.cols * size_of(view.dtype));
    }
    put(site, codes.groups, groups);
  }
  finish(site, {Pass::unpack_scales, Pass::unpack_codes}, job);
}

}  // namespace tilewright::quantized
