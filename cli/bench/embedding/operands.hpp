// A workload's tables, indices, output and reference, made once and used by every benchmark.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "bench/embedding/workload.hpp"
#include "bench/timing/harness.hpp"
#include "tilewright/embedding.hpp"

namespace tilewright::cli {

class EmbeddingOperands {
 public:
  /// The memory that the constructor will take.
  [[nodiscard]] static std::size_t bytes_needed(const Workload& workload, Device device);

  EmbeddingOperands(const Workload& workload, Allocator& memory);

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] Harness harness() const { return {workload_.label(), device_}; }

  /// Calls rotate through this many draws of the indices, so that no cache holds their rows.
  [[nodiscard]] int copies() const { return indices_.count(); }

  [[nodiscard]] const std::vector<embedding::Table>& tables() const { return tables_; }
  [[nodiscard]] embedding::Bags bags(int copy) const;

  /// A lookup's output, or an update's gradient.
  [[nodiscard]] Matrix pooled() const;

  /// Of every element of a lookup's output.
  [[nodiscard]] Check lookup_check() const;

  /// Reads the rows of `bags(copy)`, and does nothing with them.
  void gather(int copy) const;

  // The memory that an update reads and writes.

  [[nodiscard]] Buffer last_indices(std::size_t feature) const;
  [[nodiscard]] const Buffer& pooled_memory() const { return pooled_; }
  [[nodiscard]] Buffer row(std::size_t feature, std::int64_t index) const;
  [[nodiscard]] Buffer moment(std::size_t feature, std::int64_t index) const;

 private:
  /// Where a feature starts in the arrays that all of them share.
  struct Start {
    std::int64_t row = 0;
    std::int64_t index = 0;
  };

  void lay_out_tables();
  void fill_tables(const Buffer& unquantized) const;
  void make_bags() const;
  void make_reference() const;
  [[nodiscard]] std::int32_t* indices(int copy, std::size_t feature) const;
  [[nodiscard]] std::uint32_t* stacked(int copy) const;

  Workload workload_;
  Device device_;
  Buffer rows_;  ///< The tables, one after another.
  Buffer moments_;
  Replicas indices_;
  Replicas stacked_;  ///< The indices as rows of `rows_`.
  Buffer offsets_;
  Buffer pooled_;
  Buffer expected_;
  Buffer sink_;
  std::vector<Start> starts_;
  std::vector<embedding::Table> tables_;
};

}  // namespace tilewright::cli
