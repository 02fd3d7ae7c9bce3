// Random lookups, updates and gradients of embedding tables.
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <string>
#include <vector>

#include "core/message.hpp"
#include "stress/calls.hpp"
#include "stress/route.hpp"
#include "support/embedding_trial.hpp"

namespace tilewright::test {
namespace {

enum class Operation : std::uint8_t { lookup, update, weights_gradient };

TableShape draw_table(Dice& dice, Operation operation) {
  TableShape table{.format = operation == Operation::update ? dice.one_of(float_formats)
                                                            : dice.one_of(all_formats),
                   .dim = dice.percent(60) ? dice.one_of(edge_dims) : dice.spread_below(512),
                   .rows = dice.spread_below(1024),
                   .layout = {.packed = dice.percent(60),
                              .pad = dice.one_of({0, 0, 0, 1, 16}),
                              .offset = dice.one_of({0, 0, 0, 1, 4})}};
  table.rows = std::min(table.rows, (1 << 14) / table.dim);
  return table;
}

/// Every feature's table, of which some may be shared and some unused.
void draw_tables(Dice& dice, Operation operation, Workload& workload) {
  workload.tables.resize(dice.spread_below(8));
  for (TableShape& table : workload.tables) {
    table = draw_table(dice, operation);
    if (workload.pooling != Pooling::none) continue;
    table.dim = workload.tables.front().dim;
    table.rows = std::min(table.rows, (1 << 14) / table.dim);
  }
  workload.feature_table.resize(workload.tables.size());
  std::iota(workload.feature_table.begin(), workload.feature_table.end(), 0);
  if (dice.percent(70)) return;
  workload.feature_table.resize(dice.spread_below(16));
  for (int& table : workload.feature_table) {
    table = static_cast<int>(dice.between(0, std::ssize(workload.tables) - 1));
  }
}

/// Bags that are empty, short and long, with about `values` elements in all their rows at most.
/// Low rows are the most popular, so that an update meets runs of every length.
void draw_bags(Dice& dice, std::int64_t values, Workload& workload) {
  std::int64_t output_dim = 0;
  for (const int table : workload.feature_table) output_dim += workload.tables[table].dim;
  const std::int64_t hits = std::clamp<std::int64_t>(values / output_dim, 2, 2048);
  const std::int64_t batch = dice.percent(2) ? 0 : std::min(dice.spread_below(1024), hits);
  const std::int64_t longest = dice.percent(3) ? 0 : dice.spread_below(512);

  workload.offsets = {0};
  for (const int table : workload.feature_table) {
    const std::int64_t rows = workload.tables[table].rows;
    for (std::int64_t sample = 0; sample < batch; ++sample) {
      const std::int64_t length = dice.between(0, std::min(longest, 2 * hits / batch));
      for (std::int64_t i = 0; i < length; ++i) {
        workload.indices.push_back(dice.between(0, dice.between(0, rows - 1)));
      }
      workload.offsets.push_back(std::ssize(workload.indices));
    }
  }
}

/// Some buffers go on past the last bag, and some hold a bad index. Says if they are still good.
bool spoil_indices(Dice& dice, std::vector<std::int64_t>& indices) {
  const bool is_good = indices.empty() || dice.percent(94);
  if (!is_good) {
    const std::int64_t position = dice.between(0, std::ssize(indices) - 1);
    indices[position] = dice.one_of({-1, 1024, INT32_MAX, INT32_MIN});
  }
  if (dice.percent(10)) indices.resize(indices.size() + dice.spread_below(8), -1);
  return is_good;
}

Workload draw_workload(Dice& dice, const Machine& machine, Operation operation, bool may_wait) {
  Workload workload{.pooling = dice.one_of(all_poolings),
                    .index_bits = dice.one_of({32, 64}),
                    .offset_bits = dice.one_of({32, 64}),
                    .out_dtype = dice.one_of({f32, f32, f16, bf16}),
                    .output = dice.percent(50) ? contiguous : draw_layout(dice, Use::output),
                    .gradient = dice.percent(50) ? contiguous : draw_layout(dice, Use::input),
                    .values = dice.one_of({small_integers, small_integers, reals}),
                    .seed = dice.bits(),
                    .own_workspace = dice.percent(60),
                    .tight = draw_tight(dice, machine)};
  if (workload.pooling == Pooling::max && operation != Operation::lookup)
    workload.pooling = Pooling::sum;
  workload.weights_dtype = dice.one_of({f32, f32, f16, bf16});
  workload.integer_stride = dice.one_of({1, 1, 1, 2});
  workload.skip_bad_indices = dice.percent(30);
  if (dice.percent(40)) workload.weights = dice.one_of({contiguous, misaligned, {.col_step = -2}});
  draw_tables(dice, operation, workload);
  // This reference runs on the host, which is that much slower.
  draw_bags(dice, std::max<std::int64_t>(machine.effort >> 11, 1 << 13), workload);
  workload.strict = spoil_indices(dice, workload.indices) && may_wait && dice.percent(15);
  workload.padded =
      std::ssize(workload.indices) > workload.offsets.back() || workload.offsets.front() > 0;
  if (!workload.padded && dice.percent(30)) workload.given = Offsets::all_but_last;
  for (TableShape& table : workload.tables) {
    if (dice.percent(20)) table.padding_index = dice.between(0, dice.between(0, table.rows - 1));
  }
  return workload;
}

void look_up(Case& call, const Route& route, EmbeddingTrial& trial) {
  const embedding::Explanation plan = trial.library().explain(trial.bags());
  const std::string forced = call.dice.percent(50) ? call.dice.one_of(plan.candidates) : "";
  call.kind = forced.empty() ? "embedding lookup, chosen" : "embedding lookup, forced";
  call.note(concat("A lookup on ", forced.empty() ? plan.kernel : forced, '\n'));
  route.run([&] { trial.launch_lookup(forced); }, [&] { return trial.check_lookup(); });
}

void update(Case& call, const Route& route, EmbeddingTrial& trial) {
  // At `sgd`'s own rate, a row that every sample hits could overflow an f16.
  embedding::UpdateOptions options = call.dice.one_of({adagrad, {.lr = 0.125F}});
  options.seed = call.dice.bits();
  call.kind =
      options.optimizer == Optimizer::sgd ? "embedding update, SGD" : "embedding update, Adagrad";
  call.note(concat("An ", call.kind, ", with seed ", options.seed, '\n'));
  route.run([&] { trial.launch_update(options); }, [&] { return trial.check_update(); });
}

void differentiate_weights(Case& call, const Route& route, EmbeddingTrial& trial) {
  call.kind = "embedding weights' gradient";
  call.note("The gradient of the weights\n");
  route.run([&] { trial.launch_weights_gradient(); },
            [&] { return trial.check_weights_gradient(); });
}

}  // namespace

void call_embedding(Case& call, const Machine& machine) {
  const Operation operation =
      call.dice.one_of({Operation::lookup, Operation::lookup, Operation::lookup, Operation::update,
                        Operation::update, Operation::weights_gradient});
  const Route route(call, machine.device);
  const bool may_wait = route.way() != Route::Way::graph;
  EmbeddingTrial trial(draw_workload(call.dice, machine, operation, may_wait), machine.device);
  trial.stream = route.stream();
  call.note(trial.describe_operands());
  if (operation == Operation::lookup) look_up(call, route, trial);
  if (operation == Operation::update) update(call, route, trial);
  if (operation == Operation::weights_gradient) differentiate_weights(call, route, trial);
}

}  // namespace tilewright::test
