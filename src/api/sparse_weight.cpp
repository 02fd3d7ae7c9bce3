#include <algorithm>
#include <initializer_list>

#include "api/range.hpp"
#include "api/site.hpp"
#include "core/message.hpp"
#include "core/overlap.hpp"
#include "core/validate.hpp"
#include "formats/sparse/run.hpp"
#include "formats/sparse/stored.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::sparse {
namespace {

void check_same_shape(const NamedView& first, const NamedView& second) {
  const auto describe = [](const NamedView& argument) {
    const Matrix& view = argument.view;
    return concat(argument.name, " is ", view.rows, "x", view.cols, " of ", name_of(view.dtype));
  };
  const bool same_type = first.view.dtype == second.view.dtype;
  if (!same_type || first.view.rows != second.view.rows || first.view.cols != second.view.cols) {
    reject(same_type ? "sizes" : "types", " do not match: ", describe(first), ", but ",
           describe(second));
  }
}

/// Runs passes to their end, and throws if they find a fault.
void finish(const Site& site, std::initializer_list<Pass> passes, const Job& job) {
  const Fault::Rank rank =
      site.is_host() ? run_on_host(passes, job) : run_on_gpu(passes, job, site.context());
  if (rank != Fault::none) reject(describe(Fault::ranked(rank, job), job));
}

/// Starts a pass that finds no faults.
void start(const Site& site, Pass pass, const Job& job) {
  if (site.is_host()) {
    finish(site, {pass}, job);
  } else {
    launch(pass, job, site.context());
  }
}

std::byte* writable(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

}  // namespace

std::size_t packed_bytes(DType dtype, std::int64_t rows, std::int64_t cols) {
  validate_packable(row_major(nullptr, dtype, rows, cols));
  return Sections(dtype, rows, cols).bytes();
}

void prune(const Matrix& weight, const Matrix& pruned, Stream stream) {
  const Range range("sparse::prune");
  const NamedView input{"weight", weight}, output{"pruned", pruned};
  for (const auto& [name, view] : {input, output}) validate_matrix(name, view);
  check_same_shape(input, output);
  for (const auto& [name, view] : {input, output}) validate_pointer(name, view);
  if (!is_in_place(weight, pruned)) validate_apart(output.name, pruned, input.name, weight);
  validate_writable(output.name, pruned);

  Job job(weight);
  job.target = Dense(pruned);
  start(Site({input, output}, stream), Pass::prune, job);
}

Weight pack(const Matrix& weight, std::span<std::byte> storage, Stream stream) {
  const Range range("sparse::pack");
  validate_packable(weight);
  validate_pointer("weight", weight);
  const std::size_t bytes = packed_bytes(weight.dtype, weight.rows, weight.cols);
  const NamedView output = storage_for(describe(weight), bytes, storage, weight.device);
  validate_apart(output.name, output.view, "weight", weight);
  const Site site({{"weight", weight}}, stream);
  site.refuse_capture("pack");
  site.require_owner(output);

  Job job(weight);
  job.stored = storage.data();
  job.header = header_of(weight);
  finish(site, {Pass::check, Pass::pack}, job);
  return {storage.data(), weight.dtype, weight.rows, weight.cols, site.device()};
}

void unpack(const Weight& packed, const Matrix& weight, Stream stream) {
  const Range range("sparse::unpack");
  const std::size_t bytes = packed_bytes(packed.dtype, packed.rows, packed.cols);
  const NamedView input = bytes_named("the packed weight", packed.data, bytes, packed.device);
  const NamedView output{"weight", weight};
  validate_matrix(output.name, weight);
  check_same_shape({input.name, row_major(nullptr, packed.dtype, packed.rows, packed.cols)},
                   output);
  validate_pointer(output.name, weight);
  validate_apart(output.name, weight, input.name, input.view);
  validate_writable(output.name, weight);

  Job job(weight);
  job.stored = writable(packed.data);
  start(Site({input, output}, stream), Pass::unpack, job);
}

Weight load(std::span<const std::byte> stored, Device device, Stream stream) {
  const Range range("sparse::load");
  const NamedView input = bytes_named("the packed weight", stored.data(), stored.size(), device);
  const Site site({input}, stream);
  site.refuse_capture("load");
  if (device.index >= 0) site.require_owner(input);

  Header header{};
  site.copy(&header, stored.data(), std::min(stored.size(), sizeof(header)));
  const Matrix weight = read_header(header, stored.size());
  Job job(weight);
  job.stored = writable(stored.data());
  finish(site, {Pass::verify}, job);
  return {stored.data(), weight.dtype, weight.rows, weight.cols, site.device()};
}

}  // namespace tilewright::sparse
