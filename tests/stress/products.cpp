// Random dense, 2:4 and quantised products.
#include <algorithm>
#include <optional>
#include <string>

#include "core/dtype.hpp"
#include "core/message.hpp"
#include "stress/calls.hpp"
#include "stress/route.hpp"
#include "support/interference.hpp"
#include "support/sweep.hpp"
#include "support/trial.hpp"

namespace tilewright::test {
namespace {

std::int64_t draw_size(Dice& dice) {
  if (dice.percent(2)) return 0;
  if (dice.percent(25)) return dice.spread_below(32);
  if (dice.percent(40)) return dice.spread_below(1 << 14);
  const std::int64_t tile = dice.one_of({8, 16, 32, 64, 128, 256});
  const std::int64_t edge = tile * dice.between(1, 5);
  return edge + dice.one_of({-1, 0, 0, 1});
}

std::int64_t draw_batch(Dice& dice) {
  if (dice.percent(70)) return 1;
  if (dice.percent(3)) return 0;
  return dice.percent(85) ? dice.between(2, 5) : dice.spread_below(512);
}

/// Halves the longest side until the reference can afford the product.
void shrink(Product& product, std::int64_t effort) {
  const auto cost = [](const Product& p) {
    // An element costs about as much to fill or to judge as this many terms do to add.
    constexpr int element = 32;
    return std::max<std::int64_t>(p.batch, 1) * (p.m + element) * (p.n + element) * (p.k + element);
  };
  while (cost(product) > effort) {
    std::int64_t& longest = *std::max({&product.batch, &product.m, &product.n, &product.k},
                                      [](const auto* a, const auto* b) { return *a < *b; });
    longest = (longest + 1) / 2;
    if (longest == 1) return;
  }
}

std::optional<Layout> draw_term(Dice& dice, int chance) {
  return dice.percent(chance) ? std::optional(draw_layout(dice, Use::input)) : std::nullopt;
}

Epilogue draw_epilogue(Dice& dice) {
  using enum Activation;
  if (dice.percent(20)) return {};
  Epilogue epilogue{.alpha = dice.one_of({1.F, 1.F, 2.F, -0.375F, 0.03F, 0.F}),
                    .c = draw_term(dice, 30),
                    .in_place = dice.percent(12),
                    .bias = draw_term(dice, 50),
                    .f32_addends = dice.percent(30),
                    .activation = dice.one_of({none, none, none, relu, gelu, gelu_tanh, silu}),
                    .scale_a = draw_term(dice, 20),
                    .scale_b = draw_term(dice, 20)};
  if (epilogue.c || epilogue.in_place) epilogue.beta = dice.one_of({1.F, -3.F, 0.7F, 0.F});
  return epilogue;
}

/// Anything that the interface allows, with no kernel in mind.
Product draw_any(Dice& dice, const Machine& machine) {
  const bool is_sparse = dice.percent(30);
  const Precision precision = dice.one_of(precisions_for(is_sparse));
  Product product{.m = draw_size(dice),
                  .n = draw_size(dice),
                  .k = draw_size(dice),
                  .batch = draw_batch(dice),
                  .dtype = precision.dtype,
                  .hints = precision.hints,
                  .a = draw_layout(dice, Use::input),
                  .b = draw_layout(dice, Use::input),
                  .d = draw_layout(dice, Use::output),
                  .epilogue = draw_epilogue(dice),
                  .values = dice.one_of({small_integers, small_integers, reals}),
                  .seed = dice.bits()};
  if (is_sparse) product.sparsity = dice.percent(95) ? Sparsity::packed : Sparsity::packed_on_host;
  if (!is_sparse && product.dtype != e4m3 && dice.percent(40)) product.coding = draw_coding(dice);
  product.hints.batch_invariant = dice.percent(15);
  if (dice.percent(30)) product.out_dtype = product.dtype == e4m3 && dice.percent(50) ? f16 : f32;
  // Broadcast terms all have one sign, and more of them would overflow the sum.
  if (product.hints.accumulate == f16) product.k = std::min<std::int64_t>(product.k, 4097);
  shrink(product, machine.effort * (dice.percent(3) ? 16 : 1));
  return product;
}

/// A product at the edges of one configuration, or one that gives it several waves of blocks.
Product draw_aimed(Dice& dice, const Machine& machine, const Kernel& kernel) {
  Product sizes = edge_sizes(kernel, dice.bits());
  if (dice.percent(5)) {
    const auto blocks = static_cast<int>(dice.between(machine.sm_count / 2, 3 * machine.sm_count));
    sizes = sizes_for(kernel, blocks, static_cast<int>(dice.between(1, kernel.stages + 2)));
  }
  if (machine.device == host) shrink(sizes, machine.effort);
  const auto dress = dice.one_of({&Dealer::dress, &Dealer::dress, &Dealer::dress_plainly,
                                  &Dealer::dress_plainly, &Dealer::dress_unaligned});
  Dealer dealer(kernel, dice.bits());
  return (dealer.*dress)(sizes);
}

const char* kind_of_weight(const Call& call) {
  if (call.stored_shape) return "quantised";
  return call.is_sparse ? "2:4" : "dense";
}

/// Forces the kernel that was aimed at, if it is a candidate; else perhaps some other candidate.
void choose_kernel(Case& call, Trial& trial, const Kernel* aim) {
  const Explanation plan = trial.plan();
  std::string forced;
  if (aim != nullptr && std::ranges::count(plan.candidates, aim->name, &Candidate::kernel) > 0) {
    forced = aim->name;
  } else if (call.dice.percent(35)) {
    forced = call.dice.one_of(plan.candidates).kernel;
  } else {
    call.note("The library's choice is " + plan.kernel + '\n');
  }
  call.kind = concat(family_of(forced.empty() ? plan.kernel : forced), ", ", kind_of_weight(trial),
                     forced.empty() ? ", chosen" : ", forced");
  trial.force(forced);
}

/// Blanks A, and keeps its values for `copy_late` to bring back.
Operand withhold(const Matrix& a) {
  Operand values(a.device, a.dtype, {a.batch, a.rows, a.cols});
  copy_elements(values.view(), a);
  blank(a);
  return values;
}

}  // namespace

Layout draw_layout(Dice& dice, Use use) {
  const bool is_input = use == Use::input;
  Layout layout{.order = dice.one_of({Order::rows, Order::columns}),
                .packed = dice.percent(25),
                .pad = dice.one_of({0, 0, 0, 16, 48}),
                .gap = dice.one_of({0, 0, 16}),
                .shared = is_input && dice.percent(25),
                .constant = is_input && dice.percent(25)};
  if (dice.percent(60)) return layout;
  for (std::int64_t* extra : {&layout.pad, &layout.gap, &layout.offset}) {
    if (dice.percent(35)) *extra += dice.one_of({1, 1, 2, 3, 4, 8, 17});
  }
  for (int* step : {&layout.row_step, &layout.col_step, &layout.batch_step}) {
    if (dice.percent(25)) *step = dice.one_of({-2, -1, 2, 3, is_input ? 0 : -1});
  }
  return layout;
}

Coding draw_coding(Dice& dice) {
  using enum Quantization;
  const Quantization format = dice.one_of({int4, int4, int8, fp8, fp8_block, mxfp4, nvfp4});
  Coding coding{.scheme = {format},
                .quantize_input = is_fp8(format) && dice.percent(50),
                .packed_on_host = dice.percent(5)};
  if (!is_integer(format)) return coding;
  const int group_size = dice.one_of({0, 32, 64, 96, 128, 128, 160, 1024});
  coding.scheme = {.format = format,
                   .group_size = group_size,
                   .has_zero_points = dice.percent(50),
                   .scale_dtype = dice.one_of({f16, bf16, f32}),
                   .is_reordered = group_size > 0 && dice.percent(25)};
  return coding;
}

void call_product(Case& call, const Machine& machine) {
  Dice& dice = call.dice;
  const Kernel* aim = dice.percent(45) ? &dice.one_of(dice.one_of(machine.families)) : nullptr;
  Product product = aim != nullptr ? draw_aimed(dice, machine, *aim) : draw_any(dice, machine);
  product.own_workspace = dice.percent(60);
  product.tight = draw_tight(dice, machine);
  call.note(concat(product.batch, " of ", product.m, 'x', product.n, 'x', product.k, ' ',
                   name_of(product.dtype), product.is_sparse() ? " 2:4" : "", ", on ",
                   product.values.integers ? "small integers" : "reals", '\n'));

  const Route route(call, machine.device);
  Trial trial(product, machine.device);
  trial.options.stream = route.stream();
  call.kind = concat(kind_of_weight(trial), " product");
  if (machine.device != host) choose_kernel(call, trial, aim);

  // A launch may start before the kernel in front of it ends, be that its own twin or A's writer.
  const bool can_repeat = machine.device != host && !product.epilogue.in_place;
  const int launches = can_repeat ? dice.one_of({1, 1, 1, 3}) : 1;
  if (launches > 1) call.note(concat("Launched ", launches, " times in a row\n"));
  std::optional<Operand> late_a;
  if (route.way() == Route::Way::thread_stream && !trial.a.is_constant && dice.percent(15)) {
    call.note("The kernel before it writes A late\n");
    late_a.emplace(withhold(trial.a));
  }

  call.note(describe(trial));
  route.run(
      [&] {
        if (late_a) copy_late(trial.a, late_a->view());
        for (int launch = 0; launch < launches; ++launch) trial.launch();
      },
      [&] { return trial.check(); });
}

}  // namespace tilewright::test
