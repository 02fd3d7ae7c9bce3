// What runs the calls of one `EmbeddingTables`, once they have been validated.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "core/message.hpp"
#include "embedding/job.hpp"
#include "embedding/quantize.hpp"
#include "embedding/step.hpp"

namespace tilewright::embedding {

/// It supplies a job's `features` and `faults` itself.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual Explanation explain(const Job& job) const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes(std::span<const Job> jobs,
                                                    std::size_t tables) const = 0;

  virtual void lookup(Job job, std::string_view kernel, Stream stream) = 0;
  virtual void update(const Update& update, std::byte* workspace, Stream stream) = 0;

  /// `result` has a row for each index.
  virtual void differentiate(Job job, Gradient of, const Matrix& result, Stream stream) = 0;

  /// Waits for the most urgent fault of the first job that has one.
  [[nodiscard]] virtual Fault audit(std::span<const Job> jobs, Stream stream) = 0;

  /// The most urgent one that calls have met since the last was taken. It does not wait.
  [[nodiscard]] virtual Fault take_fault() = 0;
};

[[noreturn]] inline void refuse_kernel(std::string_view kernel) {
  reject("kernel \"", kernel, "\" cannot run this lookup: explain lists the candidates");
}

// The features must outlive these. The host runs only jobs that have passed its audit.

[[nodiscard]] std::unique_ptr<Backend> host_backend(std::span<const Feature> features);
[[nodiscard]] std::unique_ptr<Backend> gpu_backend(std::span<const Feature> features, int device);

// These write nothing if a row has a flaw, and return the first such.

[[nodiscard]] RowFlaw quantize_on_host(const Quantizer& quantizer);
[[nodiscard]] RowFlaw quantize_on_gpu(const Quantizer& quantizer, int device, Stream stream);

}  // namespace tilewright::embedding
