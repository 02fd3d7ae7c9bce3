#include "tilewright/embedding.hpp"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/internal.hpp"
#include "api/locate.hpp"
#include "api/range.hpp"
#include "core/dtype.hpp"
#include "core/message.hpp"
#include "core/validate.hpp"
#include "embedding/backend.hpp"
#include "embedding/targets.hpp"
#include "embedding/validate.hpp"
#include "runtime/device.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/workspace.hpp"

namespace tilewright {
namespace embedding {
namespace {

bool is_gpu(Device device) { return device.kind == Device::Kind::gpu; }

/// Keeps a GPU current while it lives, in the stream's context.
std::optional<runtime::DeviceScope> enter(Device device, Stream stream = nullptr) {
  if (!is_gpu(device)) return std::nullopt;
  std::ignore = runtime::properties_of(device.index);  // It says why, if there is no such GPU.
  return std::optional<runtime::DeviceScope>(std::in_place, device.index, stream);
}

void require_shape(std::string_view name, const Matrix& matrix, std::int64_t rows,
                   std::int64_t cols, std::string_view row_for) {
  if (matrix.rows == rows && matrix.cols == cols) return;
  reject("sizes do not match: ", name, " is ", matrix.rows, "x", matrix.cols, ", but it must be ",
         rows, "x", cols, ", with a row for each ", row_for);
}

void require_apart(const Argument& written, const Arguments& others) {
  for (const Argument& other : others) {
    validate_apart(written.name, written.view, other.name, other.view);
  }
}

}  // namespace

std::int64_t row_bytes(Format format, std::int64_t dim) {
  validate_row("the table", format, dim);
  return RowLayout(format, static_cast<int>(dim)).padded_bytes;
}

std::int64_t unpadded_row_bytes(Format format, std::int64_t dim) {
  validate_row("the table", format, dim);
  return RowLayout(format, static_cast<int>(dim)).used_bytes;
}

void quantize(const Matrix& values, const Table& table, Stream stream) {
  const Range range("embedding::quantize");
  validate_values("values", values);
  const Argument target = validate_table("the table", table);
  const Quantizer quantizer{values, Rows(table)};
  if (!quantizer.rows.layout.is_quantized()) {
    reject("the table's format must be quantised: use fbgemm_int8, fbgemm_int4, torch_int8 or ",
           "torch_int4");
  }
  if (values.rows != table.rows || values.cols != table.dim) {
    reject("sizes do not match: values is ", values.rows, "x", values.cols, ", but the table is ",
           table.rows, "x", table.dim);
  }
  validate_apart(target.name, target.view, "values", values);
  const Device device = locate(Arguments{{"values", values}, target}, stream);
  const auto scope = enter(device, stream);
  const RowFlaw flaw = is_gpu(device) ? quantize_on_gpu(quantizer, device.index, stream)
                                      : quantize_on_host(quantizer);
  if (!flaw) return;
  if (!flaw.is_finite()) {
    reject("row ", flaw.row(), " cannot be quantised: it has a NaN or an infinity");
  }
  reject("row ", flaw.row(), " cannot be quantised: its least value or its range is too large for ",
         "the format's ", name_of(quantizer.rows.layout.dtype), " bias and scale");
}

}  // namespace embedding

using namespace embedding;  // NOLINT(google-build-using-namespace): the class belongs to it.

class EmbeddingTables::State {
 public:
  State(std::span<const Table> given, const embedding::Options& settings)
      : options(settings), tables(given.begin(), given.end()) {
    const Range range("embedding::tables");
    for (std::size_t i = 0; i < tables.size(); ++i) {
      memory.push_back(validate_table(concat("table ", i), tables[i]));
    }
    for (std::size_t i = 0; i < tables.size(); ++i) {
      const Table& table = tables[i];
      if (table.moments == nullptr) continue;
      memory.push_back(
          validate_array(memory[i].name + "'s moments", table.moments, table.rows, table.device));
    }
    features = features_of(tables, options);
    options.feature_table = {};  // It is the caller's.
    device = locate(memory, nullptr);
    for (Argument& argument : memory) argument.view.device = device;
    const auto scope = enter(device);
    backend = is_gpu(device) ? gpu_backend(features, device.index) : host_backend(features);
  }

  [[nodiscard]] std::int64_t output_dim() const {
    return features.back().column + features.back().rows.dim;
  }

  [[nodiscard]] Job job_of(const Bags& bags) const {
    return embedding::job_of(bags, features.size(), options);
  }

  /// A call's arguments, checked against the tables but not yet for overlap.
  struct Call {
    Job job;
    Arguments bags;
    Arguments results;  ///< Of a lookup: the output and any argmax. A gradient's call reads them.
  };

  [[nodiscard]] Call call_of(const Bags& bags, const std::string& name,
                             const Matrix& matrix) const {
    Call call{job_of(bags), validate_memory(bags), {{name, matrix}}};
    validate_values(name, matrix);
    const bool is_pooled = options.pooling != Pooling::none;
    require_shape(name, matrix,
                  is_pooled ? call.job.bag_count / std::ssize(features) : call.job.indices.size,
                  output_dim(), is_pooled ? "sample" : "index");
    call.job.matrix = matrix;
    if (!bags.argmax.empty()) {
      if (std::ssize(bags.argmax) != matrix.rows * matrix.cols) {
        reject("argmax must have a value for each of the ", matrix.rows * matrix.cols,
               " elements of ", name, ", not ", bags.argmax.size());
      }
      call.results.push_back(
          validate_array("argmax", bags.argmax.data(), bags.argmax.size(), {device.kind}));
    }
    return call;
  }

  /// Adds all that it reads to `inputs`.
  [[nodiscard]] Job backward_job(const Batch& batch, Arguments& inputs) const {
    const Call call = call_of(batch.bags, "the gradient", batch.gradient);
    if (options.pooling == Pooling::max && call.job.argmax == nullptr &&
        !is_empty(batch.gradient)) {
      reject("the gradient of max pooling needs the bags' argmax, as their lookup wrote it");
    }
    inputs.append(call.bags);
    inputs.append(call.results);
    return call.job;
  }

  /// The last checks, and then `run`, on the tables' device.
  void start(std::span<const Job> jobs, Arguments arguments, Stream stream, const auto& run) const {
    arguments.insert(arguments.begin(), {"the table set", Matrix().on(device)});
    std::ignore = locate(arguments, stream);
    const auto scope = enter(device, stream);
    if (options.strict || !is_gpu(device)) {
      refuse_capture("a strict call", stream);
      report(backend->audit(jobs, stream));
    } else if (!runtime::is_capturing(stream)) {
      report(backend->take_fault());
    }
    run();
  }

  void refuse_capture(std::string_view what, Stream stream) const {
    if (!is_gpu(device) || !runtime::is_capturing(stream)) return;
    reject(what, " waits for the result of its checks, so a graph cannot capture it");
  }

  void report(const Fault& fault) const {
    if (fault) reject(describe(fault, features));
  }

  /// `result` has valid values, and a row for each index.
  void differentiate(const Job& job, Arguments inputs, Gradient of, const Matrix& result,
                     Stream stream) const {
    const Argument output{"the result", result};
    validate_writable(output.name, result);
    require_apart(output, inputs);
    if (of == Gradient::of_weights) require_apart(output, memory);
    inputs.push_back(output);
    start({&job, 1}, std::move(inputs), stream,
          [&] { backend->differentiate(job, of, result, stream); });
  }

  [[nodiscard]] std::size_t workspace_bytes(std::span<const Job> jobs) const {
    if (const std::int64_t count = count_indices(jobs); count > INT32_MAX) {
      reject("the batches have ", count, " indices, but an update takes at most 2^31 - 1");
    }
    const auto scope = enter(device);
    return backend->workspace_bytes(jobs, tables.size());
  }

  /// Runs an update, or its norm.
  void sum_rows(std::span<const Batch> batches, Targets targets, std::span<std::byte> workspace,
                Stream stream) const {
    std::vector<Job> jobs;
    for (const Batch& batch : batches) jobs.push_back(backward_job(batch, targets.read));
    const std::size_t needed = workspace_bytes(jobs);
    if (!workspace.empty()) {
      targets.written.insert(targets.written.begin(),
                             {"the workspace", validate_workspace(workspace).on(device)});
    }
    Arguments all = targets.require_apart();
    if (!workspace.empty() && workspace.size() < needed) {
      reject("the workspace is too small: it has ", workspace.size(),
             " bytes, and this update needs ", needed);
    }
    if (!workspace.empty() && needed > 0)
      require_workspace_on(device.index, workspace.data(), stream);
    start(jobs, std::move(all), stream, [&] {
      std::optional<runtime::Workspace> own;
      if (workspace.empty() && needed > 0) own.emplace(needed, device.index, stream);
      backend->update({jobs, targets.list, targets.step, targets.squared_norms},
                      own ? own->data() : workspace.data(), stream);
    });
  }

  [[nodiscard]] TableSet set() const { return {tables, features, memory, device}; }

  embedding::Options options;
  std::vector<Table> tables;
  Arguments memory;  ///< Of the tables, and then of their own moments.
  std::vector<Feature> features;
  Device device;
  std::unique_ptr<Backend> backend;
};

EmbeddingTables::EmbeddingTables(std::span<const Table> tables, const embedding::Options& options)
    : state_(std::make_unique<State>(tables, options)) {}

EmbeddingTables::EmbeddingTables(EmbeddingTables&&) noexcept = default;
EmbeddingTables& EmbeddingTables::operator=(EmbeddingTables&&) noexcept = default;
EmbeddingTables::~EmbeddingTables() = default;

std::int64_t EmbeddingTables::output_dim() const { return state_->output_dim(); }

void EmbeddingTables::lookup(const Bags& bags, const Matrix& output,
                             const LookupOptions& options) const {
  const Range range("embedding::lookup");
  State::Call call = state_->call_of(bags, "the output", output);
  for (const Argument& result : call.results) {
    validate_writable(result.name, result.view);
    require_apart(result, call.bags);
    require_apart(result, state_->memory);
    call.bags.push_back(result);
  }
  state_->start({&call.job, 1}, std::move(call.bags), options.stream,
                [&] { state_->backend->lookup(call.job, options.kernel, options.stream); });
}

void EmbeddingTables::update(std::span<const Batch> batches, const UpdateOptions& options) const {
  const Range range("embedding::update");
  state_->sum_rows(batches, Targets(state_->set(), options), options.workspace, options.stream);
}

void EmbeddingTables::update(const Bags& bags, const Matrix& gradient,
                             const UpdateOptions& options) const {
  const Batch batch{bags, gradient};
  update({&batch, 1}, options);
}

void EmbeddingTables::squared_norms(std::span<const Batch> batches, std::span<float> result,
                                    const NormOptions& options) const {
  const Range range("embedding::squared_norms");
  state_->sum_rows(batches, Targets(state_->set(), options, result), options.workspace,
                   options.stream);
}

void EmbeddingTables::weights_gradient(const Bags& bags, const Matrix& gradient,
                                       const Vector& result, Stream stream) const {
  const Range range("embedding::weights_gradient");
  if (state_->options.pooling == Pooling::max) reject("max pooling takes no weights");
  Arguments inputs;
  const Job job = state_->backward_job({bags, gradient}, inputs);
  const Matrix column = validate_for_each_index("the result", result, bags).view.transposed();
  state_->differentiate(job, std::move(inputs), Gradient::of_weights, column, stream);
}

void EmbeddingTables::rows_gradient(const Bags& bags, const Matrix& gradient, const Matrix& result,
                                    Stream stream) const {
  const Range range("embedding::rows_gradient");
  Arguments inputs;
  const Job job = state_->backward_job({bags, gradient}, inputs);
  validate_values("the result", result);
  const auto dim_of = [](const Feature& feature) { return feature.rows.dim; };
  require_shape("the result", result, job.indices.size,
                dim_of(std::ranges::max(state_->features, {}, dim_of)), "index");
  state_->differentiate(job, std::move(inputs), Gradient::of_rows, result, stream);
}

std::size_t EmbeddingTables::workspace_bytes(std::span<const Batch> batches) const {
  std::vector<Job> jobs;
  for (const Batch& batch : batches) jobs.push_back(state_->job_of(batch.bags));
  return state_->workspace_bytes(jobs);
}

std::size_t EmbeddingTables::workspace_bytes(const Bags& bags) const {
  const Job job = state_->job_of(bags);
  return state_->workspace_bytes({&job, 1});
}

void EmbeddingTables::check(Stream stream) const {
  const Range range("embedding::check");
  const auto scope = enter(state_->device, stream);
  state_->refuse_capture("check", stream);
  if (is_gpu(state_->device)) runtime::wait_for(stream);
  state_->report(state_->backend->take_fault());
}

embedding::Explanation EmbeddingTables::explain(const Bags& bags) const {
  return state_->backend->explain(state_->job_of(bags));
}

}  // namespace tilewright
