#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "core/threads.hpp"
#include "embedding/backend.hpp"

namespace tilewright::embedding {
namespace {

constexpr std::string_view kernel_name = "cpu";

/// Calls `use(i)` for each i below `count`, where the calls touch about `items` values in all.
void in_parallel(std::int64_t count, double items, const auto& use) {
  constexpr std::int64_t batch = 64;
  for_each_task(ceil_div(count, batch), items / 0x1p18, [&](std::int64_t task) {
    for (std::int64_t i = task * batch; i < std::min(count, (task + 1) * batch); ++i) use(i);
  });
}

void store_at(const Matrix& matrix, std::int64_t row, std::int64_t column, float value) {
  store_element(const_cast<void*>(matrix.data), matrix.dtype,
                row * matrix.row_stride + column * matrix.col_stride, value);
}

/// What the sum of a bag's rows is multiplied by.
float factor_of(const Job& job, const Feature& feature, Span bag) {
  if (!job.must_count(feature.padding)) return job.factor_for(bag.length);
  return job.factor_for(job.count_rows(bag, feature.rows.count, feature.padding));
}

/// Pools a span into a row of the output, a few columns at a time.
void pool(const Job& job, const Feature& feature, Span span, int output_row) {
  constexpr int width = 256;
  const Rows& rows = feature.rows;
  const float factor = factor_of(job, feature, span);
  for (int first = 0; first < rows.dim; first += width) {
    const int count = std::min(width, rows.dim - first);
    float pooled[width] = {};
    int winners[width];
    std::fill_n(winners, count, -1);
    for (int position = span.begin; position < span.begin + span.length; ++position) {
      const std::uint32_t row = job.row_at(position, rows.count, job.unread(feature.padding));
      if (row == no_row) continue;
      const float weight = job.weight_at(position);
      for (int i = 0; i < count; ++i) {
        const float value = rows.value(row, first + i);
        if (job.pooling != Pooling::max) {
          pooled[i] += value * weight;
        } else if (winners[i] < 0 || value > pooled[i]) {
          pooled[i] = value;
          winners[i] = position;
        }
      }
    }
    const int column = feature.column + first;
    for (int i = 0; i < count; ++i)
      store_at(job.matrix, output_row, column + i, pooled[i] * factor);
    if (job.argmax != nullptr) {
      std::copy_n(winners, count, job.argmax + output_row * job.matrix.cols + column);
    }
  }
}

/// An index's part in its bag's output.
struct Part {
  [[nodiscard]] float gradient(int column) const {
    return job->gradient_for(position, output_row, feature->column + column);
  }

  const Job* job = nullptr;
  const Feature* feature = nullptr;
  int position = 0;
  int output_row = 0;
  std::uint32_t row = no_row;  ///< If it has none.
  float factor = 0;
};

/// One for each position.
std::vector<Part> parts_of(const Job& job, Gradient of) {
  std::vector<Part> parts(job.indices.size);
  const bool is_for_row = of == Gradient::of_rows;
  for (int bag = 0; bag < job.bag_count; ++bag) {
    const Feature& feature = job.features[bag / job.samples];
    const Span span = job.span_of(bag);
    const float factor = factor_of(job, feature, span);
    const std::uint32_t padding = is_for_row ? feature.padding : job.unread(feature.padding);
    for (int position = span.begin; position < span.begin + span.length; ++position) {
      parts[position] = {.job = &job,
                         .feature = &feature,
                         .position = position,
                         .output_row = job.pooling == Pooling::none ? position : bag % job.samples,
                         .row = job.row_at(position, feature.rows.count, padding),
                         .factor = is_for_row ? factor * job.weight_at(position) : factor};
    }
  }
  return parts;
}

/// All the parts that name one row, in order.
using Run = std::span<const Part>;

float sum_of(Run run, int column) {
  float sum = 0;
  for (const Part& part : run) sum += part.gradient(column) * part.factor;
  return sum;
}

float squares_of(Run run) {
  float squares = 0;
  for (int column = 0; column < run.front().feature->rows.dim; ++column) {
    const float sum = sum_of(run, column);
    squares += sum * sum;
  }
  return squares;
}

void update_row(const Step& step, const Target& target, Run run) {
  const std::uint32_t row = run.front().row;
  float rate = target.rate;
  if (step.optimizer == Optimizer::rowwise_adagrad) {
    float& moment = target.moments[row];
    moment = Step::moment_after(moment, squares_of(run), target.dim);
    rate = step.over_root(rate, moment);
  }
  for (int column = 0; column < target.dim; ++column) {
    float gradient = sum_of(run, column);
    if (step.optimizer == Optimizer::adam) {
      const std::int64_t at = std::int64_t{row} * target.dim + column;
      gradient = step.adam(gradient, target.first_moments[at], target.moments[at]);
    }
    const float value = load_output_element(target[row], target.dtype, column);
    store_element(target[row], target.dtype, column,
                  Step::moved(value, gradient, rate, target.dtype, target.seed_of(row), column));
  }
}

/// Sorts the parts that reach a target into `parts`, which the runs refer to.
std::vector<Run> runs_of(const Update& update, std::vector<Part>& parts) {
  for (const Job& job : update.jobs) {
    for (Part& part : parts_of(job, Gradient::of_rows)) {
      if (part.row == no_row || update.targets[part.feature->table].rows == 0) continue;
      part.factor *= update.step.factor();
      parts.push_back(part);
    }
  }
  const auto key_of = [&](const Part& part) {
    return update.targets[part.feature->table].first_row + part.row;
  };
  std::ranges::stable_sort(parts, {}, key_of);
  std::vector<Run> runs;
  for (auto head = parts.begin(); head != parts.end();) {
    const auto end = std::ranges::upper_bound(head, parts.end(), key_of(*head), {}, key_of);
    runs.emplace_back(std::exchange(head, end), end);
  }
  return runs;
}

Fault first_fault(const Job& job) {
  for (int bag = 0; bag < job.bag_count; ++bag) {
    if (const Fault fault = job.fault_in_offsets(bag)) return fault;
  }
  for (int bag = 0; bag < job.bag_count; ++bag) {
    const Span span = job.span_of(bag);
    for (int position = span.begin; position < span.begin + span.length; ++position) {
      if (const Fault fault = job.fault_in_index(position, bag / job.samples)) return fault;
    }
  }
  return {};
}

class HostBackend final : public Backend {
 public:
  explicit HostBackend(std::span<const Feature> features) : features_(features) {}

  [[nodiscard]] Explanation explain(const Job& /*job*/) const override {
    const std::string name(kernel_name);
    return {name, {name}, std::vector(features_.size(), 1)};
  }

  [[nodiscard]] std::size_t workspace_bytes(std::span<const Job> /*jobs*/,
                                            std::size_t /*tables*/) const override {
    return 0;
  }

  void lookup(Job job, std::string_view kernel, Stream /*stream*/) override {
    if (!kernel.empty() && kernel != kernel_name) refuse_kernel(kernel);
    job.features = features_.data();
    if (job.pooling == Pooling::none) {
      in_parallel(job.indices.size, items_of(job), [&](std::int64_t at) {
        const auto position = static_cast<int>(at);
        const Owner owner = job.owner_of(position);
        pool(job, features_[owner.feature], {position, std::min(owner.bag.length, 1)}, position);
      });
    } else {
      in_parallel(job.bag_count, items_of(job), [&](std::int64_t at) {
        const auto bag = static_cast<int>(at);
        pool(job, features_[bag / job.samples], job.span_of(bag), bag % job.samples);
      });
    }
  }

  void update(const Update& update, std::byte* /*workspace*/, Stream /*stream*/) override {
    if (update.step.is_skipped()) return;
    double items = 0;
    for (Job& job : update.jobs) {
      job.features = features_.data();
      items += items_of(job);
    }
    std::vector<Part> parts;
    const std::vector<Run> runs = runs_of(update, parts);
    if (update.squared_norms != nullptr) {
      std::vector<float> squares(runs.size());
      in_parallel(std::ssize(runs), items,
                  [&](std::int64_t i) { squares[i] = squares_of(runs[i]); });
      std::vector<double> totals(update.targets.size());
      for (std::size_t i = 0; i < runs.size(); ++i)
        totals[runs[i].front().feature->table] += squares[i];
      std::ranges::transform(totals, update.squared_norms,
                             [](double total) { return static_cast<float>(total); });
      return;
    }
    for (int table = 0; Target& target : update.targets) update.step.start(target, table++);
    in_parallel(std::ssize(runs), items, [&](std::int64_t i) {
      update_row(update.step, update.targets[runs[i].front().feature->table], runs[i]);
    });
    for (const Target& target : update.targets) {
      if (target.count != nullptr) *target.count = target.next_count;
    }
  }

  void differentiate(Job job, Gradient of, const Matrix& result, Stream /*stream*/) override {
    job.features = features_.data();
    const std::vector<Part> parts = parts_of(job, of);
    in_parallel(job.indices.size, items_of(job), [&](std::int64_t position) {
      const Part& part = parts[position];
      const int dim = part.row == no_row ? 0 : part.feature->rows.dim;
      if (of == Gradient::of_rows) {
        for (int column = 0; column < result.cols; ++column) {
          store_at(result, position, column,
                   column < dim ? part.gradient(column) * part.factor : 0);
        }
        return;
      }
      float sum = 0;
      for (int column = 0; column < dim; ++column) {
        sum += part.feature->rows.value(part.row, column) * part.gradient(column);
      }
      store_at(result, position, 0, sum * part.factor);
    });
  }

  [[nodiscard]] Fault audit(std::span<const Job> jobs, Stream /*stream*/) override {
    for (Job job : jobs) {
      job.features = features_.data();
      if (const Fault fault = first_fault(job)) return fault;
    }
    return {};
  }

  [[nodiscard]] Fault take_fault() override { return {}; }

 private:
  [[nodiscard]] double items_of(const Job& job) const {
    return (1.0 * job.indices.size + job.bag_count) * features_.front().rows.dim;
  }

  std::span<const Feature> features_;
};

}  // namespace

std::unique_ptr<Backend> host_backend(std::span<const Feature> features) {
  return std::make_unique<HostBackend>(features);
}

RowFlaw quantize_on_host(const Quantizer& quantizer) {
  const Rows& rows = quantizer.rows;
  const double items = 1.0 * rows.count * rows.dim;
  const auto alone = [](float value, auto /*combine*/) { return value; };
  std::mutex mutex;
  RowFlaw first;
  in_parallel(rows.count, items, [&](std::int64_t row) {
    if (const RowFlaw flaw = quantizer.flaw_in(static_cast<std::uint32_t>(row), 0, 1, alone)) {
      const std::scoped_lock lock(mutex);
      first.rank = std::max(first.rank, flaw.rank);
    }
  });
  if (first) return first;
  in_parallel(rows.count, items, [&](std::int64_t row) {
    quantizer.write_row(static_cast<std::uint32_t>(row), 0, 1, alone);
  });
  return {};
}

}  // namespace tilewright::embedding
