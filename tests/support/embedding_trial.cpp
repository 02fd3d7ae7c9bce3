#include "support/embedding_trial.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <sstream>

#include "core/dtype.hpp"
#include "support/finish.hpp"

namespace tilewright::test {
namespace {

using testing::AssertionResult;

std::int64_t feature_count(const Workload& workload) {
  return workload.feature_table.empty() ? std::ssize(workload.tables)
                                        : std::ssize(workload.feature_table);
}

const TableShape& table_of(const Workload& workload, std::int64_t feature) {
  return workload
      .tables[workload.feature_table.empty() ? feature : workload.feature_table[feature]];
}

/// Gives it the offsets and indices that it lacks, and the batch that they make.
Workload completed(Workload workload) {
  if (workload.pooling == Pooling::max) workload.weights.reset();
  auto& offsets = workload.offsets;
  if (offsets.empty()) {
    offsets = {0};
    for (std::int64_t bag = 0; bag < feature_count(workload) * workload.batch; ++bag) {
      offsets.push_back(offsets.back() + workload.lengths[bag % workload.lengths.size()]);
    }
  }
  workload.batch = (std::ssize(offsets) - 1) / feature_count(workload);
  if (!workload.indices.empty()) return workload;
  std::mt19937 random(workload.seed);
  for (std::int64_t feature = 0; feature < feature_count(workload); ++feature) {
    const std::int64_t rows = table_of(workload, feature).rows;
    while (std::ssize(workload.indices) < offsets[(feature + 1) * workload.batch]) {
      workload.indices.push_back(static_cast<std::int64_t>(random() % rows));
    }
  }
  return workload;
}

Shape output_shape(const Workload& workload) {
  if (workload.pooling == Pooling::none) {
    return {.rows = std::ssize(workload.indices), .cols = table_of(workload, 0).dim};
  }
  Shape shape{.rows = workload.batch, .cols = 0};
  for (std::int64_t feature = 0; feature < feature_count(workload); ++feature) {
    shape.cols += table_of(workload, feature).dim;
  }
  return shape;
}

std::vector<Shadowed> make_tables(const Workload& workload, Device device) {
  std::vector<Shadowed> tables;
  tables.reserve(workload.tables.size());
  for (const TableShape& shape : workload.tables)
    tables.push_back(make_table(shape, device, workload.tight));
  return tables;
}

std::vector<Shadowed> make_moments(const Workload& workload, Device device) {
  std::vector<Shadowed> moments;
  moments.reserve(workload.tables.size());
  for (const TableShape& table : workload.tables) {
    moments.emplace_back(device, f32, Shape{.cols = table.rows}, contiguous, workload.tight);
  }
  return moments;
}

/// As a row of 32-bit words. Its guard bands read as -1, which `check` would report.
Shadowed make_integers(std::span<const std::int64_t> values, int bits, const Workload& workload,
                       Device device) {
  const int step = workload.integer_stride * bits / 8;
  Shadowed words(device, f32, {.cols = std::ssize(values) * step / 4},
                 {.packed = true, .offset = bits / 32}, workload.tight);
  std::byte* next = bytes_of(words.shadow()).data();
  for (const std::int64_t& value : values) {
    std::memcpy(next, &value, bits / 8);  // The low bytes come first.
    next += step;
  }
  return words;
}

std::span<const std::int64_t> given_offsets(const Workload& workload) {
  if (workload.given == Offsets::none) return {};
  return {workload.offsets.begin(),
          workload.offsets.end() - (workload.given == Offsets::all ? 0 : 1)};
}

Shape argmax_shape(const Workload& workload) {
  const Shape output = output_shape(workload);
  return {.cols = workload.pooling == Pooling::max ? output.rows * output.cols : 0};
}

std::span<std::int32_t> positions_in(const Matrix& row) {
  if (row.cols == 0) return {};
  return {static_cast<std::int32_t*>(const_cast<void*>(row.data)),
          static_cast<std::size_t>(row.cols)};
}

Shadowed one_for_each_index(const Workload& workload, Device device) {
  return {device,
          workload.weights_dtype,
          {.cols = std::ssize(workload.indices)},
          workload.weights.value_or(contiguous),
          workload.tight};
}

float* floats_of(const Matrix& row) { return static_cast<float*>(const_cast<void*>(row.data)); }

std::string labelled(const std::string& label, const std::string& faults) {
  return faults.empty() ? "" : label + ": " + faults;
}

std::string strays_around(const Operand& result) { return labelled("Stray writes", result.wipe()); }

template <typename Value>
void print_start(std::ostream& out, const char* name, const std::vector<Value>& values) {
  constexpr std::size_t most = 24;
  out << "  " << values.size() << ' ' << name << ':';
  for (std::size_t i = 0; i < std::min(values.size(), most); ++i) out << ' ' << values[i];
  out << (values.size() > most ? " ...\n" : "\n");
}

}  // namespace

Shadowed make_table(const TableShape& shape, Device device, bool tight) {
  const std::int64_t cols =
      is_quantised(shape.format) ? embedding::row_bytes(shape.format, shape.dim) : shape.dim;
  return {device, storage_of(shape.format), {1, shape.rows, cols}, shape.layout, tight};
}

Table table_in(const Matrix& rows, const TableShape& shape) {
  const std::int64_t stride =
      rows.row_stride == rows.cols ? 0 : rows.row_stride * size_of(rows.dtype);
  return {rows.data, shape.format, shape.rows, shape.dim,
          stride,    rows.device,  nullptr,    shape.padding_index};
}

Workload varied(Workload workload, int turn) {
  // The periods share no factor, so that the combinations vary too.
  workload.index_bits = turn % 2 == 0 ? 32 : 64;
  workload.offset_bits = turn % 4 < 2 ? 32 : 64;
  workload.out_dtype = std::array{f32, f16, f32, bf16, f32}[turn % 5];
  if (turn % 3 == 1) workload.weights = contiguous;
  if (turn % 7 % 2 == 1) workload.values = reals;
  workload.weights_dtype = std::array{f32, f32, f16, bf16}[turn % 13 % 4];
  if (turn % 17 % 4 == 3) workload.integer_stride = 3;
  workload.seed = turn;
  return workload;
}

EmbeddingTrial::EmbeddingTrial(Workload workload, Device device)
    : stream(device == host ? nullptr : thread_stream()),
      workload_(completed(std::move(workload))),
      device_(device),
      tables_(make_tables(workload_, device)),
      moments_(make_moments(workload_, device)),
      indices_(make_integers(workload_.indices, workload_.index_bits, workload_, device)),
      offsets_(make_integers(given_offsets(workload_), workload_.offset_bits, workload_, device)),
      weights_(one_for_each_index(workload_, device)),
      weights_gradient_(one_for_each_index(workload_, device)),
      output_(device, workload_.out_dtype, output_shape(workload_), workload_.output,
              workload_.tight),
      gradient_(device, workload_.out_dtype, output_shape(workload_),
                workload_.gradient.value_or(workload_.output), workload_.tight),
      argmax_(device, f32, argmax_shape(workload_), contiguous, workload_.tight),
      library_(tables(), options()) {
  fill_inputs();
  if (!workload_.own_workspace || !is_trainable()) return;
  const auto bytes = static_cast<std::int64_t>(library_.workspace_bytes(bags()));
  workspace_.emplace(device, e4m3, Shape{.cols = bytes}, contiguous, workload_.tight);
}

void EmbeddingTrial::fill_inputs() const {
  std::uint64_t seed = workload_.seed << 16;
  const std::vector<Table> shadows = tables_in(&Shadowed::shadow);
  for (std::size_t i = 0; i < shadows.size(); ++i) {
    if (is_quantised(shadows[i].format)) {
      fill_quantised(shadows[i], workload_.values, ++seed);
    } else {
      fill(tables_[i].shadow(), workload_.values, ++seed);
    }
    fill(moments_[i].shadow(), {.low = 0, .high = 4, .density = 0.5F}, ++seed);
    tables_[i].upload();
    moments_[i].upload();
  }
  if (workload_.weights) fill(weights_.shadow(), workload_.values, ++seed);
  fill(gradient_.shadow(), workload_.values, ++seed);
  for (const Shadowed* input : {&indices_, &offsets_, &weights_, &gradient_}) input->upload();
}

bool EmbeddingTrial::is_trainable() const {
  return std::ranges::none_of(workload_.tables, is_quantised, &TableShape::format);
}

std::vector<Table> EmbeddingTrial::tables_in(Side side) const {
  std::vector<Table> tables;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    tables.push_back(table_in((tables_[i].*side)(), workload_.tables[i]));
    tables.back().moments = floats_of((moments_[i].*side)());
  }
  return tables;
}

embedding::Bags EmbeddingTrial::bags_in(Side side) const {
  const auto integers = [stride = workload_.integer_stride](const Matrix& words, int bits) {
    return embedding::Integers{words.data, bits, words.cols * 32 / bits / stride, words.device,
                               stride};
  };
  embedding::Bags bags{.indices = integers((indices_.*side)(), workload_.index_bits),
                       .offsets = integers((offsets_.*side)(), workload_.offset_bits),
                       .include_last_offset = workload_.given == Offsets::all,
                       .padded = workload_.padded,
                       .argmax = positions_in((argmax_.*side)())};
  if (workload_.given == Offsets::none) bags.count = std::ssize(workload_.offsets) - 1;
  if (workload_.weights) bags.weights = as_vector((weights_.*side)());
  return bags;
}

embedding::Options EmbeddingTrial::options() const {
  return {workload_.feature_table, workload_.pooling, workload_.strict, workload_.skip_bad_indices};
}

EmbeddingReference EmbeddingTrial::reference() const {
  return {tables_in(&Shadowed::shadow), options(), bags_in(&Shadowed::shadow)};
}

std::span<std::byte> EmbeddingTrial::workspace() const {
  return workspace_ ? bytes_of(workspace_->view()) : std::span<std::byte>{};
}

void EmbeddingTrial::attempt(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (device_ != host || workload_.strict || !reference().meets_bad_bags()) throw;
    refusal_ = error.what();
  }
}

void EmbeddingTrial::launch_lookup(const std::string& kernel) {
  last_call_ = "lookup on " + (kernel.empty() ? "the library's choice" : kernel);
  attempt([&] { library_.lookup(bags(), output_.view(), {.kernel = kernel, .stream = stream}); });
}

void EmbeddingTrial::launch_weights_gradient() {
  last_call_ = "weights_gradient";
  attempt([&] {
    library_.weights_gradient(bags(), gradient_.view(), as_vector(weights_gradient_.view()),
                              stream);
  });
}

void EmbeddingTrial::launch_update(const embedding::UpdateOptions& options) {
  last_call_ = options.optimizer == Optimizer::sgd ? "update by SGD" : "update by Adagrad";
  last_call_ += " at lr " + std::to_string(options.lr);
  last_update_ = options;
  last_update_.workspace = workspace();
  last_update_.stream = stream;
  attempt([&] { library_.update(bags(), gradient_.view(), last_update_); });
}

AssertionResult EmbeddingTrial::check_lookup() {
  if (!refusal_.empty()) return verdict("");
  await();
  const Operand found = output_.download();
  output_.upload();
  const Operand argmax = argmax_.download();
  argmax_.accept();
  const std::string faults =
      labelled("Wrong", reference().wrong_output(found.view(), positions_in(argmax.view()).data()));
  return verdict(faults + strays_around(found) + strays_around(argmax));
}

AssertionResult EmbeddingTrial::check_weights_gradient() {
  if (!refusal_.empty()) return verdict("");
  await();
  const Operand found = weights_gradient_.download();
  weights_gradient_.upload();
  const std::string faults =
      labelled("Wrong", reference().wrong_weights_gradient(gradient_.shadow(), found.view()));
  return verdict(faults + strays_around(found));
}

AssertionResult EmbeddingTrial::check_update() { return check_update_with(last_update_); }

AssertionResult EmbeddingTrial::check_update_with(const embedding::UpdateOptions& options) {
  await();
  const EmbeddingReference right = reference();
  std::vector<Table> updated = tables_in(&Shadowed::shadow);
  std::string faults;
  for (int i = 0; i < std::ssize(tables_); ++i) {
    const Operand rows = tables_[i].download();
    const Operand moments = moments_[i].download();
    updated[i].data = rows.view().data;
    updated[i].moments = floats_of(moments.view());
    std::string found = right.wrong_update(i, updated[i], gradient_.shadow(), options);
    found += strays_around(rows) + strays_around(moments);
    faults += labelled("Table " + std::to_string(i), found);
    tables_[i].accept();
    moments_[i].accept();
  }
  return verdict(faults + (workspace_ ? labelled("Workspace", strays_around(*workspace_)) : ""));
}

AssertionResult EmbeddingTrial::check_surroundings() {
  await();
  std::string faults = workspace_ ? labelled("Workspace", strays_around(*workspace_)) : "";
  for (const auto& [name, operand] : operands()) {
    if (operand == &indices_ || operand == &offsets_ || operand == &weights_ ||
        operand == &gradient_)
      continue;
    faults += labelled(name, strays_around(operand->download()));
    operand->accept();
  }
  return verdict(faults);
}

AssertionResult EmbeddingTrial::verdict(std::string faults) {
  faults += changes();
  const bool has_run = refusal_.empty();
  last_report_ = has_run ? report() : std::exchange(refusal_, "");
  if (device_ == host && has_run && !last_report_.empty()) faults += "The host did not refuse.\n";
  if (reference().meets_bad_bags() == last_report_.empty()) {
    faults += last_report_.empty() ? "The bags are bad, but nothing was reported.\n"
                                   : "The bags are good, but check threw: " + last_report_ + '\n';
  }
  if (faults.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '\n' << describe() << faults;
}

AssertionResult EmbeddingTrial::run(const std::function<void()>& launch,
                                    AssertionResult (EmbeddingTrial::*check)()) {
  try {
    launch();
  } catch (const Error& error) {
    return testing::AssertionFailure() << '\n' << describe() << "Refused: " << error.what();
  }
  return (this->*check)();
}

AssertionResult EmbeddingTrial::run_lookups() {
  std::vector<std::string> kernels = library_.explain(bags()).candidates;
  const std::string choice = std::exchange(kernels.at(0), "");
  std::string first_failure;
  std::string failed;
  for (const std::string& kernel : kernels) {
    const AssertionResult result =
        run([&] { launch_lookup(kernel); }, &EmbeddingTrial::check_lookup);
    if (result) continue;
    if (failed.empty()) first_failure = result.message();
    failed += ' ' + (kernel.empty() ? choice : kernel);
  }
  if (failed.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << first_failure << "Of " << kernels.size() << " candidates, led by " << choice
         << ", these failed:" << failed;
}

AssertionResult EmbeddingTrial::run_weights_gradient() {
  return run([&] { launch_weights_gradient(); }, &EmbeddingTrial::check_weights_gradient);
}

AssertionResult EmbeddingTrial::run_update(const embedding::UpdateOptions& options) {
  return run([&] { launch_update(options); }, &EmbeddingTrial::check_update);
}

AssertionResult EmbeddingTrial::run_rows_gradient() {
  last_call_ = "rows_gradient";
  Shape shape{.rows = std::ssize(workload_.indices)};
  for (std::int64_t feature = 0; feature < feature_count(workload_); ++feature) {
    shape.cols = std::max(shape.cols, table_of(workload_, feature).dim);
  }
  const Shadowed result(device_, workload_.out_dtype, shape, workload_.output, workload_.tight);
  attempt([&] { library_.rows_gradient(bags(), gradient_.view(), result.view(), stream); });
  await();
  if (!refusal_.empty()) return verdict(result.changes());
  const Operand found = result.download();
  const std::string faults = reference().wrong_rows_gradient(gradient_.shadow(), found.view());
  return verdict(faults + strays_around(found));
}

AssertionResult EmbeddingTrial::run_norms() {
  last_call_ = "squared_norms";
  const Shadowed result(device_, f32, {.cols = std::ssize(tables_)}, contiguous, workload_.tight);
  const std::array batches{embedding::Batch{bags(), gradient_.view()}};
  attempt([&] {
    library_.squared_norms(batches, {floats_of(result.view()), tables_.size()},
                           {.workspace = workspace(), .stream = stream});
  });
  await();
  if (!refusal_.empty()) return verdict(result.changes());
  const Operand found = result.download();
  const std::string faults = reference().wrong_norms(gradient_.shadow(), found.view());
  return verdict(faults + strays_around(found));
}

AssertionResult EmbeddingTrial::run_training() {
  AssertionResult result = run_rows_gradient();
  if (result && workload_.pooling != Pooling::max) result = run_weights_gradient();
  if (result && is_trainable()) result = run_norms();
  for (const embedding::UpdateOptions& options : {sgd, adagrad}) {
    if (result && is_trainable()) result = run_update(options);
  }
  return result;
}

AssertionResult EmbeddingTrial::run_everything() {
  const AssertionResult result = run_lookups();
  return result ? run_training() : result;
}

void EmbeddingTrial::await() const {
  if (device_ != host) finish(stream, [&] { return describe(); });
}

std::string EmbeddingTrial::changes() const {
  await();
  std::string changes;
  for (const auto& [name, operand] : operands()) changes += labelled(name, operand->changes());
  return changes;
}

std::string EmbeddingTrial::differences(const EmbeddingTrial& other) const {
  const auto ours = operands();
  const auto theirs = other.operands();
  std::string differences;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    differences += labelled(ours[i].first,
                            differing_bits(ours[i].second->shadow(), theirs[i].second->shadow()));
  }
  return differences;
}

std::string EmbeddingTrial::report() const {
  try {
    library_.check(stream);
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::invalid_argument) throw;
    return error.what();
  }
  return {};
}

std::vector<std::pair<std::string, const Shadowed*>> EmbeddingTrial::operands() const {
  std::vector<std::pair<std::string, const Shadowed*>> all{
      {"indices", &indices_},   {"offsets", &offsets_}, {"weights", &weights_},
      {"gradient", &gradient_}, {"output", &output_},   {"weights' gradient", &weights_gradient_},
      {"argmax", &argmax_}};
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    all.emplace_back("table " + std::to_string(i), &tables_[i]);
    all.emplace_back("moments " + std::to_string(i), &moments_[i]);
  }
  return all;
}

std::string EmbeddingTrial::describe_operands() const {
  std::ostringstream text;
  text << "pooling "
       << std::array{"sum", "mean", "none", "max"}[static_cast<int>(workload_.pooling)] << ", B "
       << workload_.batch << ", int" << workload_.index_bits << " indices, int"
       << workload_.offset_bits << " offsets, "
       << (workload_.values.integers ? "integers" : "reals") << ", seed " << workload_.seed
       << ", workspace " << workspace().size() << (workload_.strict ? ", strict\n" : "\n");
  for (std::size_t i = 0; i < std::min<std::size_t>(tables_.size(), 8); ++i) {
    text << "  table " << i << " of " << tables_.size() << ": "
         << format_name(workload_.tables[i].format) << ", D " << workload_.tables[i].dim
         << ", stored as " << tables_[i].view() << '\n';
  }
  if (!workload_.feature_table.empty())
    print_start(text, "features' tables", workload_.feature_table);
  print_start(text, "offsets", workload_.offsets);
  print_start(text, "indices", workload_.indices);
  if (workload_.weights) text << "  weights " << weights_.view() << '\n';
  text << "  output " << output_.view() << "\n  gradient " << gradient_.view() << '\n';
  return text.str();
}

}  // namespace tilewright::test
