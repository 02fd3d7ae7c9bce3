#include "support/sweep.hpp"

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <set>

#include "core/integer.hpp"
#include "support/random_weight.hpp"

namespace tilewright::test {
namespace {

using Sizes = std::vector<std::int64_t>;

/// A packed weight is padded to strips of 16 rows, so its last tile may hold only some of them.
constexpr std::int64_t some_strips = 35;

// The tiles of a cluster act as one.
std::int64_t height_of(const Kernel& kernel) {
  return std::int64_t{kernel.tile_m} * kernel.cluster_m;
}
std::int64_t width_of(const Kernel& kernel) {
  return std::int64_t{kernel.tile_n} * kernel.cluster_n;
}

/// A split of more tiles than this may be refused, for the size of its partial sums.
std::int64_t most_tiles(const Kernel& kernel) {
  if (kernel.split == 1 || kernel.splits_in_cluster)
    return std::numeric_limits<std::int64_t>::max();
  return 56'000'000 / (4 * height_of(kernel) * width_of(kernel) * (kernel.split + 1));
}

Sizes around(std::initializer_list<std::int64_t> edges, std::int64_t least,
             std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
  std::set<std::int64_t> sizes;
  for (const std::int64_t edge : edges) {
    for (const int step : {-1, 0, 1}) sizes.insert(std::clamp(edge + step, least, most));
  }
  return {sizes.begin(), sizes.end()};
}

/// A tiny kernel's edges are those of a thread's or a warp's tile.
Sizes tiny_sides(const Kernel& kernel) {
  return around({1, 4, 8, 16, 32, 48, 64}, 1, kernel.tile_k);
}

Sizes heights(const Kernel& kernel) {
  if (is_tiny(kernel)) return tiny_sides(kernel);
  const std::int64_t tile = kernel.tile_m;
  if (kernel.max_m) return around({kernel.min_m, tile, *kernel.max_m}, kernel.min_m, *kernel.max_m);
  Sizes sizes =
      around({kernel.min_m, tile, height_of(kernel), 2 * height_of(kernel)}, kernel.min_m);
  if (kernel.weight_is_m) sizes.push_back(tile + some_strips);
  return sizes;
}

Sizes widths(const Kernel& kernel) {
  if (is_tiny(kernel)) return tiny_sides(kernel);
  Sizes sizes = around({0, kernel.tile_n, width_of(kernel), 2 * width_of(kernel)}, 1);
  if ((kernel.takes_sparse || kernel.code_bits > 0) && !kernel.weight_is_m)
    sizes.push_back(kernel.tile_n + some_strips);
  return sizes;
}

std::int64_t least_depth(const Kernel& kernel) { return depth_of(kernel, 1) - kernel.tile_k + 1; }

Sizes depths(const Kernel& kernel) {
  if (is_tiny(kernel)) return tiny_sides(kernel);
  const std::int64_t full_ring = depth_of(kernel, kernel.stages);
  Sizes sizes = around({least_depth(kernel), depth_of(kernel, 1), full_ring,
                        depth_of(kernel, (2 * kernel.stages) + 1)},
                       least_depth(kernel));
  // The blocks of the split get unequal shares, and the last tile ends near its middle.
  sizes.push_back(full_ring + (depth_of(kernel, 1) / 2) + (kernel.tile_k / 2) + 3);
  return sizes;
}

Layout transposed(Layout layout) {
  layout.order = layout.order == Order::rows ? Order::columns : Order::rows;
  std::swap(layout.row_step, layout.col_step);
  return layout;
}

/// From the sizes that a configuration is to see.
Product as_called(const Kernel& kernel, Product sizes) {
  if (kernel.transposes) std::swap(sizes.m, sizes.n);
  return sizes;
}

template <typename Card>
Card one_of(std::initializer_list<Card> cards, std::mt19937& random) {
  return cards.begin()[random() % cards.size()];
}

std::mt19937 seeded_by(const Kernel& kernel) {
  std::seed_seq seed(kernel.name.begin(), kernel.name.end());
  return std::mt19937(seed);
}

std::vector<Epilogue> plain_epilogues() {
  return {{},
          {.alpha = -0.375F},
          {.bias = by_rows},
          {.bias = Layout{.offset = 1}, .f32_addends = true, .activation = Activation::relu},
          {.alpha = 0.03F, .bias = by_rows, .activation = Activation::gelu},
          {.alpha = 0.03F, .bias = Layout{.col_step = 2}, .activation = Activation::gelu_tanh},
          {.alpha = 0.03F, .activation = Activation::silu},
          {.beta = 1, .in_place = true},
          {.alpha = 2, .beta = -1, .c = Layout{.pad = 16, .gap = 8}, .bias = by_rows},
          {.beta = 3, .c = Layout{.shared = true}, .f32_addends = true},
          {.alpha = 0.03F, .beta = 1, .in_place = true, .activation = Activation::gelu}};
}

/// Deals sizes at the edges of one configuration.
class Edges {
 public:
  Edges(const Kernel& kernel, const std::mt19937& random)
      : kernel_(kernel),
        random_(random),
        m_(heights(kernel)),
        n_(widths(kernel)),
        k_(depths(kernel)) {}

  Product deal() {
    Product sizes{.m = m_.deal(random_),
                  .n = n_.deal(random_),
                  .k = k_.deal(random_),
                  .batch = batch_.deal(random_)};
    if (is_tiny(kernel_)) {
      // A block takes several matrices only if there are many. A tall product is cut into such.
      const int more = one_of({0, 1, 350}, random_);
      const bool is_tall = sizes.batch == 1 && sizes.n > 1 && random_() % 2 == 0;
      (is_tall ? sizes.m : sizes.batch) += std::int64_t{more} * (is_tall ? kernel_.tile_m : 3);
      return sizes;
    }
    const std::int64_t least = least_width(kernel_, sizes.m);
    if (sizes.n == 1) sizes.n = least;
    while (sizes.n < least) sizes.n += kernel_.tile_n;
    const auto tiles = ceil_div(sizes.m, height_of(kernel_)) * ceil_div(sizes.n, width_of(kernel_));
    if (sizes.batch * tiles > most_tiles(kernel_)) sizes.batch = 1;
    return as_called(kernel_, sizes);
  }

 private:
  const Kernel& kernel_;
  std::mt19937 random_;
  Deck<std::int64_t> m_, n_, k_;
  Deck<int> batch_{{1, 1, 1, 1, 2, 2, 3}};
};

}  // namespace

std::vector<Precision> all_precisions() {
  return {{f16}, {f16, {.accumulate = f16}}, {bf16}, {f32}, {f32, {.tf32 = true}}, {e4m3}};
}

std::vector<Precision> precisions_for(bool is_sparse) {
  std::vector<Precision> precisions = all_precisions();
  std::erase_if(precisions, [&](const Precision& each) { return is_sparse && each.dtype == f32; });
  return precisions;
}

std::vector<Precision> precisions_of(const Kernel& kernel) {
  if (kernel.code_bits > 0) return {{f16}, {bf16}};
  std::vector<Precision> precisions = all_precisions();
  std::erase_if(precisions, [&](const Precision& precision) {
    return std::ranges::count(kernel.dtypes, precision.dtype) == 0 ||
           precision.hints.tf32 != kernel.rounds_to_tf32;
  });
  return precisions;
}

std::vector<Coding> codings_of(const Kernel& kernel) {
  std::vector<Coding> codings = assorted_codings();
  std::erase_if(codings, [&](const Coding& each) {
    return code_bits(each.scheme.format) != kernel.code_bits ||
           (kernel.quantizes_input && !each.quantize_input);
  });
  return codings;
}

std::vector<Epilogue> assorted_epilogues() {
  return {{},
          {.alpha = -0.375F},
          {.bias = by_rows},
          {.alpha = 2, .beta = -1, .c = by_rows},
          {.beta = 1, .in_place = true},
          {.beta = 3, .c = by_columns, .bias = Layout{.offset = 1}, .f32_addends = true},
          {.beta = 0.7F, .c = Layout{.row_step = 0, .shared = true}},
          {.beta = 1, .c = Layout{.col_step = 0}, .bias = Layout{.col_step = 2}},
          {.bias = by_rows, .activation = Activation::relu},
          {.alpha = 0.03F, .bias = by_rows, .activation = Activation::gelu},
          {.alpha = 0.03F, .activation = Activation::gelu_tanh},
          {.alpha = 0.03F, .beta = 1, .in_place = true, .activation = Activation::silu},
          {.scale_a = by_rows, .scale_b = by_rows},
          {.bias = by_rows, .scale_a = one_value, .scale_b = one_value},
          {.alpha = 0.5F, .scale_a = Layout{.offset = 1, .col_step = -2}},
          {.beta = 1, .c = by_rows, .scale_a = one_value, .scale_b = Layout{.offset = 1}}};
}

std::vector<Layout> assorted_outputs() {
  return {by_rows,
          by_columns,
          {.packed = true},
          {.pad = 1, .gap = 3, .offset = 1},
          {.order = Order::columns, .packed = true, .offset = 1},
          {.col_step = 2},
          {.row_step = -1}};
}

Product mirrored(Product product) {
  std::swap(product.m, product.n);
  product.a = transposed(std::exchange(product.b, transposed(product.a)));
  return product;
}

std::int64_t depth_of(const Kernel& kernel, int tiles) {
  return std::int64_t{kernel.split} * kernel.tile_k * tiles;
}

std::int64_t least_width(const Kernel& kernel, std::int64_t m) {
  return kernel.max_m && kernel.takes_dense ? m : 1;
}

Dealer::Dealer(const Kernel& kernel)
    : is_skinny_(kernel.max_m.has_value()),
      is_tiny_(is_tiny(kernel)),
      weight_is_m_(kernel.weight_is_m),
      random_(seeded_by(kernel)),
      inputs_(inputs_of(kernel)),
      codings_(codings_of(kernel)),
      plain_epilogues_(plain_epilogues()) {}

Dealer::Dealer(const Kernel& kernel, std::uint32_t seed) : Dealer(kernel) { random_.seed(seed); }

std::vector<Dealer::Inputs> Dealer::inputs_of(const Kernel& kernel) {
  std::vector<Inputs> all;
  for (const Precision& precision : precisions_of(kernel)) {
    for (const Order a : {Order::rows, Order::columns}) {
      if (kernel.takes_sparse && precision.dtype != f32) {
        all.push_back({precision, a, Order::columns, Sparsity::packed});
      }
      if (kernel.code_bits > 0) all.push_back({precision, a, Order::columns, Sparsity::dense});
      if (!kernel.takes_dense) continue;
      for (const Order b : {Order::rows, Order::columns}) {
        all.push_back({precision, a, b, Sparsity::dense});
      }
    }
  }
  return all;
}

Product Dealer::with_inputs(Product product) {
  if (weight_is_m_) std::swap(product.m, product.n);
  const auto [precision, a, b, sparsity] = inputs_.deal(random_);
  product.sparsity = sparsity;
  if (codings_.size() > 0) product.coding = codings_.deal(random_);
  product.dtype = precision.dtype;
  product.hints = precision.hints;
  // Only an exact sum shows one term missing among thousands.
  product.values = one_of({small_integers, small_integers, small_integers, reals}, random_);
  product.seed = random_();
  product.own_workspace = random_() % 16 != 0;

  // Rows that share B are folded into one taller product, unless gaps break their spacing. Single
  // rows always are, and so a batch of them reaches a sparse kernel as a few tokens.
  product.a = {.order = a, .pad = one_of({0, 0, 16, 48}, random_), .gap = 16};
  product.b = {.order = b, .pad = one_of({0, 0, 16, 48}, random_), .gap = 16};
  const int sharing = one_of({0, 1, 2}, random_);
  product.a.shared = sharing == 1 && product.n > 1;
  product.b.shared = sharing == 2 && product.m > 1;
  for (Layout* input : {&product.a, &product.b}) {
    if (!is_tiny_ || random_() % 2 == 0) continue;
    input->packed = true;  // The batch becomes one run of memory.
    input->pad = 0;
    input->gap = sharing == 0 ? 0 : 1;
  }
  const int constant = one_of({0, 0, 1, 1, 2}, random_);
  product.b.constant = constant >= 1;
  product.a.constant = constant >= 2;
  if (product.dtype == e4m3) product.out_dtype = one_of({f16, bf16}, random_);
  return product;
}

Product Dealer::with_outputs(Product product) {
  if (random_() % 3 == 0) product.out_dtype = f32;
  product.d = outputs_.deal(random_);
  product.epilogue = epilogues_.deal(random_);
  return product;
}

Product Dealer::on_either_side(const Product& product) {
  if (product.is_packed()) return product;
  // A skinny kernel gets the short side as M, and any other kernel gets D row-major.
  const bool comes_back = is_skinny_ ? random_() % 2 == 0 : product.d.order == Order::columns;
  return comes_back ? mirrored(product) : product;
}

Product Dealer::dress(Product sizes) { return on_either_side(with_outputs(with_inputs(sizes))); }

Product Dealer::dress_plainly(Product sizes) {
  Product product = with_inputs(sizes);
  product.d = {.pad = one_of({0, 24}, random_), .gap = one_of({0, 8}, random_)};
  if (is_tiny_) {
    // Its vector stores take no term, but they do take f32, and a contiguous D at any alignment.
    if (random_() % 3 == 0) product.out_dtype = f32;
    if (random_() % 3 != 0) product.d = {.packed = true, .offset = one_of({0, 1, 7}, random_)};
    product.epilogue.alpha = one_of({1.0F, -0.375F}, random_);
    return product;
  }
  if (!is_skinny_) product.n = round_up(product.n, 8);
  product.epilogue = plain_epilogues_.deal(random_);
  if (random_() % 4 == 0) product.out_dtype = f32;
  if (random_() % (product.dtype == e4m3 ? 2 : 8) == 0) {
    product.epilogue.scale_a = one_of({by_rows, one_value}, random_);
    product.epilogue.scale_b = one_of({by_rows, one_value}, random_);
  }
  return product;
}

Product Dealer::dress_unaligned(Product sizes) {
  Product product = with_outputs(with_inputs(sizes));
  const auto spoil = [&](Layout& layout) {
    const int way = one_of({0, 1, 2, 3}, random_);
    if (way == 0) layout.offset = 1;
    if (way == 1) layout.pad = 1;
    if (way == 2) layout.row_step = layout.col_step = 3;
    if (way == 3) layout.row_step = layout.batch_step = -1;
  };
  const int spoilt = product.is_packed() ? 1 : one_of({0, 1, 2}, random_);
  if (spoilt != 0) spoil(product.a);
  if (spoilt != 1) spoil(product.b);
  return on_either_side(product);
}

Product sizes_for(const Kernel& kernel, int blocks, int steps) {
  if (is_tiny(kernel)) {
    return {.m = (std::int64_t{3} * blocks * kernel.tile_m) - 11,
            .n = blocks % 2 == 0 ? 24 : 11,
            .k = std::min(9 * steps, kernel.tile_k - 5)};
  }
  const std::int64_t tiles = std::min<std::int64_t>(
      ceil_div(blocks, kernel.split * kernel.cluster_m * kernel.cluster_n), most_tiles(kernel));
  // Where there are tiles enough, M passes the 2,048 rows after which their order turns.
  const std::int64_t tiles_m =
      kernel.max_m ? 1 : std::clamp<std::int64_t>(tiles / 3, 1, (2048 / height_of(kernel)) + 2);
  // A side that `dress_plainly` rounds up stays ragged.
  const std::int64_t m =
      std::max<std::int64_t>((tiles_m * height_of(kernel)) - (kernel.max_m ? 3 : 11), kernel.min_m);
  return as_called(
      kernel, {.m = m,
               .n = std::max((tiles / tiles_m * width_of(kernel)) - 13, least_width(kernel, m)),
               .k = depth_of(kernel, steps) - 5});
}

Product edge_sizes(const Kernel& kernel, std::uint32_t seed) {
  return Edges(kernel, std::mt19937(seed)).deal();
}

std::vector<Product> edge_products(const Kernel& kernel, int sm_count) {
  Edges edges(kernel, seeded_by(kernel));
  Dealer dealer(kernel);
  std::vector<Product> products;
  // The other schedules run the same compiled kernels, so they need fewer layouts and types.
  const bool is_whole = Kind(kernel).schedule == Kind::Schedule::whole;
  const int pairs = is_whole ? std::max(2 * static_cast<int>(precisions_of(kernel).size()), 6) : 3;
  // A tiny kernel is alone in its family, and has three ways to move each operand.
  for (int i = 0; i < (is_tiny(kernel) ? 100 : pairs); ++i) {
    products.push_back(dealer.dress(edges.deal()));
    products.push_back(dealer.dress_plainly(edges.deal()));
  }
  // A family with few configurations needs more of these from each.
  const auto family_size = std::ranges::count(catalog(), kernel.family, &Kernel::family);
  for (int i = 0; i < std::clamp(200 / static_cast<int>(family_size), 1, 12); ++i) {
    products.push_back(dealer.dress_unaligned(edges.deal()));
  }

  // Two waves and a tail, so that a persistent block takes several tiles. Stream-K shares a tile
  // only if it has steps enough.
  const int blocks_per_sm = std::clamp(220'000 / std::max(kernel.shared_bytes, 1), 1, 4);
  const int rounds = kernel.pingpong && kernel.split == 1 ? 4 : 2;  // Each consumer has two turns.
  const Product waves = sizes_for(kernel, (rounds * blocks_per_sm * sm_count) + (sm_count / 3),
                                  kernel.stream_k ? 9 : 3);
  products.push_back(dealer.dress_plainly(waves));
  if (!kernel.max_m && kernel.split == 1) products.push_back(dealer.dress(waves));
  if (kernel.stream_k) products.push_back(dealer.dress(sizes_for(kernel, 14, 41)));
  return products;
}

}  // namespace tilewright::test
