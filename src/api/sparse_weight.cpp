#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "api/locate.hpp"
#include "api/range.hpp"
#include "core/message.hpp"
#include "core/overlap.hpp"
#include "core/validate.hpp"
#include "formats/sparse/run.hpp"
#include "formats/sparse/stored.hpp"
#include "runtime/device.hpp"
#include "runtime/mailbox.hpp"
#include "tilewright/sparse.hpp"

namespace tilewright::sparse {
namespace {

struct Argument {
  std::string_view name;
  Matrix view;
};

/// What a call reads and what it writes.
struct Arguments {
  void for_each_operand(auto&& visit) const {
    visit(input.name, input.view);
    if (output) visit(output->name, output->view);
  }

  Argument input;
  std::optional<Argument> output{};
};

/// The bytes of a packed weight.
Argument bytes_named(std::string_view name, const void* data, std::size_t size, Device device) {
  if (data == nullptr && size > 0) reject(name, " has a size, but its pointer is null");
  if (reinterpret_cast<std::uintptr_t>(data) % 16 != 0)
    reject(name, " must be aligned to 16 bytes");
  return {name, row_major(data, e4m3, 1, static_cast<std::int64_t>(size)).on(device)};
}

void check_same_shape(const Argument& first, const Argument& second) {
  const auto describe = [](const Argument& argument) {
    const Matrix& view = argument.view;
    return concat(argument.name, " is ", view.rows, "x", view.cols, " of ", name_of(view.dtype));
  };
  const bool same_type = first.view.dtype == second.view.dtype;
  if (!same_type || first.view.rows != second.view.rows || first.view.cols != second.view.cols) {
    reject(same_type ? "sizes" : "types", " do not match: ", describe(first), ", but ",
           describe(second));
  }
}

/// Where a call runs. It keeps a GPU current while it lives.
class Site {
 public:
  Site(const Arguments& arguments, Stream stream) : device_(locate(arguments, stream)) {
    if (is_host()) return;
    context_ = {&runtime::properties_of(device_.index), device_.index, stream};
    scope_.emplace(device_.index, stream);
  }

  [[nodiscard]] Device device() const { return device_; }

  void refuse_capture(std::string_view function) const {
    if (is_host() || !runtime::is_capturing(context_.stream)) return;
    reject(function, " waits for the result of its checks, so a graph cannot capture it: ",
           "call it before the capture begins");
  }

  /// A view's device is taken on trust, but these calls can afford to ask the driver.
  void require_owner(const Argument& argument) const {
    if (is_host() || is_empty(argument.view)) return;
    if (runtime::owner_of(argument.view.data) != device_.index) {
      reject(argument.name, " must be memory of ", name_of(device_));
    }
  }

  void fetch(void* to, const void* from, std::size_t bytes) const {
    if (bytes == 0) return;
    if (is_host()) {
      std::memcpy(to, from, bytes);
    } else {
      runtime::copy_to_host(to, from, bytes, context_.stream);
    }
  }

  /// Starts a pass that finds no faults.
  void start(Pass pass, const Job& job) const {
    if (is_host()) {
      finish({pass}, job);
    } else {
      launch(pass, job, context_);
    }
  }

  /// Runs passes to their end, and throws if they find a fault.
  void finish(std::initializer_list<Pass> passes, const Job& job) const {
    const Fault::Rank rank =
        is_host() ? run_on_host(passes, job) : run_on_gpu(passes, job, context_);
    if (rank != Fault::none) reject(describe(Fault::ranked(rank, job), job));
  }

 private:
  [[nodiscard]] bool is_host() const { return device_.kind == Device::Kind::host; }

  Device device_;
  LaunchContext context_;
  std::optional<runtime::DeviceScope> scope_;
};

std::byte* writable(const void* data) { return static_cast<std::byte*>(const_cast<void*>(data)); }

}  // namespace

std::size_t packed_bytes(DType dtype, std::int64_t rows, std::int64_t cols) {
  validate_packable(row_major(nullptr, dtype, rows, cols));
  return Sections(dtype, rows, cols).bytes();
}

void prune(const Matrix& weight, const Matrix& pruned, Stream stream) {
  const Range range("sparse::prune");
  const Argument input{"weight", weight}, output{"pruned", pruned};
  const Arguments arguments{input, output};
  arguments.for_each_operand(validate_matrix);
  check_same_shape(input, output);
  arguments.for_each_operand(validate_pointer);
  if (!is_in_place(weight, pruned)) validate_apart(output.name, pruned, input.name, weight);
  validate_writable(output.name, pruned);

  Job job(weight);
  job.target = Dense(pruned);
  Site(arguments, stream).start(Pass::prune, job);
}

Weight pack(const Matrix& weight, std::span<std::byte> storage, Stream stream) {
  const Range range("sparse::pack");
  validate_packable(weight);
  validate_pointer("weight", weight);
  const std::size_t bytes = packed_bytes(weight.dtype, weight.rows, weight.cols);
  if (storage.size() < bytes) {
    reject("the storage is too small: it has ", storage.size(), " bytes, and a ", weight.rows, "x",
           weight.cols, " weight of ", name_of(weight.dtype), " takes ", bytes);
  }
  const Argument output = bytes_named("the storage", storage.data(), bytes, weight.device);
  validate_apart(output.name, output.view, "weight", weight);
  const Site site({{"weight", weight}}, stream);
  site.refuse_capture("pack");
  site.require_owner(output);

  Job job(weight);
  job.stored = storage.data();
  job.header = header_of(weight);
  site.finish({Pass::check, Pass::pack}, job);
  return {storage.data(), weight.dtype, weight.rows, weight.cols, site.device()};
}

void unpack(const Weight& packed, const Matrix& weight, Stream stream) {
  const Range range("sparse::unpack");
  const std::size_t bytes = packed_bytes(packed.dtype, packed.rows, packed.cols);
  const Argument input = bytes_named("the packed weight", packed.data, bytes, packed.device);
  const Argument output{"weight", weight};
  validate_matrix(output.name, weight);
  check_same_shape({input.name, row_major(nullptr, packed.dtype, packed.rows, packed.cols)},
                   output);
  validate_pointer(output.name, weight);
  validate_apart(output.name, weight, input.name, input.view);
  validate_writable(output.name, weight);

  Job job(weight);
  job.stored = writable(packed.data);
  Site({input, output}, stream).start(Pass::unpack, job);
}

Weight load(std::span<const std::byte> stored, Device device, Stream stream) {
  const Range range("sparse::load");
  const Argument input = bytes_named("the packed weight", stored.data(), stored.size(), device);
  const Site site({input}, stream);
  site.refuse_capture("load");
  if (device.index >= 0) site.require_owner(input);

  Header header{};
  site.fetch(&header, stored.data(), std::min(stored.size(), sizeof(header)));
  const Matrix weight = read_header(header, stored.size());
  Job job(weight);
  job.stored = writable(stored.data());
  site.finish({Pass::verify}, job);
  return {stored.data(), weight.dtype, weight.rows, weight.cols, site.device()};
}

}  // namespace tilewright::sparse
