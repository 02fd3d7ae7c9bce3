#include <algorithm>
#include <array>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/message.hpp"
#include "embedding/backend.hpp"
#include "embedding/launch.hpp"
#include "runtime/device.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/resident.hpp"

namespace tilewright::embedding {
namespace {

/// The ways to pool by sum or mean.
constexpr std::array<Spread, 6> spreads{
    {{1, 0}, {Spread::short_bags, 0}, {1, 1}, {1, 2}, {1, 3}, {1, Spread::max_log_splits}}};

std::string name_of(Spread spread) {
  return concat("lookup_b", spread.bags, "_s", 1 << spread.log_splits);
}

/// For a pooling that has only one kernel. Otherwise it is empty.
std::string_view sole_kernel(Pooling pooling) {
  if (pooling == Pooling::max) return "lookup_max";
  return pooling == Pooling::none ? "lookup_rows" : "";
}

Spread spread_named(std::string_view kernel) {
  const auto* spread = std::ranges::find(spreads, kernel, name_of);
  if (spread == spreads.end()) refuse_kernel(kernel);
  return *spread;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(std::span<const Feature> features, int device)
      : device_(device),
        gpu_(runtime::properties_of(device)),
        sources_(features),
        features_(memory_.copy(features)),
        gpu_sources_(memory_.copy<Source>(sources_.all)),
        lanes_before_(sources_.have_equal_lanes() ? nullptr
                                                  : memory_.copy<int>(sources_.lanes_before)),
        mailbox_(memory_.pinned<FaultMailbox>()) {
    const FaultRecord record{mailbox_};
    faults_ = memory_.copy<FaultRecord>({&record, 1});
    bool are_aligned = true;
    for (const Feature& feature : features) {
      const Rows& rows = feature.rows;
      widest_ = std::max(widest_, rows.dim);
      are_aligned &= rows.dim % items_a_lane == 0 &&
                     (rows.layout.is_quantized() ||
                      has_aligned_rows(rows.data, rows.stride, rows.layout.dtype));
    }
    grouping_ = Grouping(widest_, are_aligned, runtime::wave_width(device));
  }

  [[nodiscard]] Explanation explain(const Job& job) const override {
    std::string name(sole_kernel(job.pooling));
    const bool has_choice = name.empty();
    if (has_choice) name = name_of(spread_for(sources_, job, gpu_.sm_count));
    Explanation explanation{name, {name}, {}};
    for (const Spread spread : spreads) {
      if (has_choice && name_of(spread) != name) explanation.candidates.push_back(name_of(spread));
    }
    for (const Source& source : sources_.all) {
      explanation.lanes.push_back(job.pooling == Pooling::max ? 1 << grouping_.log_lanes
                                                              : source.lanes.value());
    }
    return explanation;
  }

  [[nodiscard]] std::size_t workspace_bytes(std::span<const Job> jobs,
                                            std::size_t tables) const override {
    return update_workspace_bytes(jobs, tables, widest_);
  }

  void lookup(Job job, std::string_view kernel, Stream stream) override {
    if (const std::string_view sole = sole_kernel(job.pooling); sole.empty()) {
      const Spread spread =
          kernel.empty() ? spread_for(sources_, job, gpu_.sm_count) : spread_named(kernel);
      if (!start(job, job.bag_count, stream)) return;
      launch_pool({job, gpu_sources_, lanes_before_, spread}, sources_, context(stream));
    } else if (!kernel.empty() && kernel != sole) {
      refuse_kernel(kernel);
    } else if (job.pooling == Pooling::max) {
      if (start(job, job.bag_count, stream)) launch_max(job, grouping_, context(stream));
    } else if (start(job, job.indices.size, stream)) {
      launch_copy({job, gpu_sources_}, sources_, context(stream));
    }
  }

  void update(const Update& update, std::byte* workspace, Stream stream) override {
    for (Job& job : update.jobs) complete(job, stream);
    launch_update(update, widest_, grouping_.is_aligned, context(stream, workspace));
  }

  void differentiate(Job job, Gradient of, const Matrix& result, Stream stream) override {
    if (!start(job, job.indices.size, stream)) return;
    launch_gradient(job, of, result, grouping_, context(stream));
  }

  [[nodiscard]] Fault audit(std::span<const Job> jobs, Stream stream) override {
    require_memory();
    const std::scoped_lock lock(mutex_);  // No other thread may take this call's fault.
    for (Job job : jobs) {
      complete(job, stream);
      launch_audit(job, context(stream));
      runtime::wait_for(stream);
      if (const Fault fault = mailbox_->take()) return fault;
    }
    return {};
  }

  [[nodiscard]] Fault take_fault() override {
    require_memory();
    const std::scoped_lock lock(mutex_);
    return mailbox_->take();
  }

 private:
  /// The host would crash on a mailbox that has gone.
  void require_memory() const {
    if (memory_.is_lost()) reject("the table set has outlived its GPU context: make a new one");
  }

  void complete(Job& job, Stream stream) const {
    job.features = features_;
    job.faults = faults_;
    if (runtime::is_capturing(stream)) memory_.share_with_graph(stream);
  }

  /// Completes the job, and says whether there is any work. If not, it still checks the offsets.
  bool start(Job& job, std::int64_t work, Stream stream) const {
    complete(job, stream);
    if (work == 0 && job.bag_count > 0) launch_audit(job, context(stream));
    return work > 0;
  }

  [[nodiscard]] LaunchContext context(Stream stream, std::byte* workspace = nullptr) const {
    return {&gpu_, device_, stream, workspace};
  }

  int device_;
  const GpuProperties& gpu_;
  runtime::Resident memory_;
  Sources sources_;
  const Feature* features_;
  const Source* gpu_sources_;
  const int* lanes_before_;
  FaultMailbox* mailbox_;
  FaultRecord* faults_ = nullptr;
  std::mutex mutex_;  ///< For the mailbox.
  int widest_ = 0;
  Grouping grouping_;
};

}  // namespace

std::unique_ptr<Backend> gpu_backend(std::span<const Feature> features, int device) {
  return std::make_unique<GpuBackend>(features, device);
}

RowFlaw quantize_on_gpu(const Quantizer& quantizer, int device, Stream stream) {
  if (quantizer.rows.count == 0) return {};
  const LaunchContext context{&runtime::properties_of(device), device, stream};
  if (runtime::is_capturing(stream)) {
    launch_quantize(quantizer, {}, context);
    return {};
  }
  runtime::Mailbox flaws(device, stream);
  launch_quantize(quantizer, flaws.slot(), context);
  return {flaws.collect()};
}

}  // namespace tilewright::embedding
