#include "support/sweep.hpp"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>
#include <set>

namespace tilewright::test {
namespace {

using Sizes = std::vector<std::int64_t>;

Sizes around(std::initializer_list<std::int64_t> edges, std::int64_t least,
             std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
  std::set<std::int64_t> sizes;
  for (const std::int64_t edge : edges) {
    for (const int step : {-1, 0, 1}) sizes.insert(std::clamp(edge + step, least, most));
  }
  return {sizes.begin(), sizes.end()};
}

Sizes heights(const Kernel& kernel) {
  const std::int64_t tile = kernel.tile_m;
  if (kernel.max_m) return around({kernel.min_m, tile, *kernel.max_m}, kernel.min_m, *kernel.max_m);
  return around({kernel.min_m, tile, 3 * tile}, kernel.min_m);
}

Sizes widths(const Kernel& kernel) {
  const std::int64_t tile = kernel.tile_n;
  return around({0, tile, 3 * tile}, 1);
}

std::int64_t least_depth(const Kernel& kernel) { return depth_of(kernel, 1) - kernel.tile_k + 1; }

Sizes depths(const Kernel& kernel) {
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

struct Batching {
  int batch = 1;
  bool shared_a = false;
  bool shared_b = false;
};

// Deals all that a product needs beyond its type, its layout and its side.
class Dealer {
 public:
  explicit Dealer(const Kernel& kernel)
      : tile_n_(kernel.tile_n), m_(heights(kernel)), n_(widths(kernel)), k_(depths(kernel)) {
    std::seed_seq seed(kernel.name.begin(), kernel.name.end());
    random_.seed(seed);
  }

  Product deal(DType dtype, Layout a, Layout b, bool mirror) {
    const Batching batching = batching_.deal(random_);
    Product product{.m = m_.deal(random_),
                    .n = n_.deal(random_),
                    .k = k_.deal(random_),
                    .batch = batching.batch,
                    .dtype = dtype,
                    .f32_output = f32_output_.deal(random_) != 0,
                    .a = a,
                    .b = b,
                    .d = output_.deal(random_),
                    .epilogue = epilogue_.deal(random_),
                    .values = values_.deal(random_),
                    .seed = random_(),
                    .own_workspace = random_() % 16 != 0};
    // The configuration's M is the smaller side, and M itself on a tie.
    const std::int64_t least_n = product.m + (mirror ? 1 : 0);
    if (product.n == 1) product.n = least_n;
    while (product.n < least_n) product.n += tile_n_;

    // Rows that share B are folded into one taller product, unless gaps break their spacing.
    product.a.gap = product.b.gap = 8;
    product.a.shared = batching.shared_a;
    product.b.shared = batching.shared_b && product.m > 1;
    product.a.pad = pad_.deal(random_);
    product.b.pad = pad_.deal(random_);
    const int constant = constant_.deal(random_);
    product.b.constant = constant >= 1;
    product.a.constant = constant >= 2;
    return mirror ? mirrored(product) : product;
  }

 private:
  std::mt19937 random_;
  int tile_n_;
  Deck<std::int64_t> m_;
  Deck<std::int64_t> n_;
  Deck<std::int64_t> k_;
  Deck<Batching> batching_{{{}, {}, {}, {}, {3}, {2, true, false}, {2, false, true}}};
  Deck<Layout> output_{assorted_outputs()};
  Deck<Epilogue> epilogue_{assorted_epilogues()};
  // Only an exact sum shows one term missing among thousands.
  Deck<Values> values_{{small_integers, small_integers, small_integers, reals}};
  Deck<int> f32_output_{{0, 0, 1}};
  Deck<int> pad_{{0, 0, 8, 40}};
  Deck<int> constant_{{0, 0, 1, 1, 2}};
};

}  // namespace

std::vector<Epilogue> assorted_epilogues() {
  return {{},
          {},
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
          {.alpha = 0.03F, .beta = 1, .in_place = true, .activation = Activation::silu}};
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

std::vector<Order> orders_of_b(const Kernel& kernel) {
  if (kernel.needs_b_along_k) return {Order::columns};
  return {Order::rows, Order::columns};
}

std::int64_t depth_of(const Kernel& kernel, int tiles) {
  return std::int64_t{kernel.split} * kernel.tile_k * tiles;
}

std::vector<Product> edge_products(const Kernel& kernel) {
  Dealer dealer(kernel);
  std::vector<Product> products;
  // With few types it takes more than one round to deal every card.
  while (products.size() < 16) {
    for (const DType dtype : kernel.dtypes) {
      for (const Layout& a : {by_rows, by_columns}) {
        for (const Order b : orders_of_b(kernel)) {
          for (const bool mirror : {false, true}) {
            products.push_back(dealer.deal(dtype, a, {.order = b}, mirror));
          }
        }
      }
    }
  }
  // More blocks than a GPU runs at once.
  products.push_back({.m = kernel.min_m,
                      .n = (std::int64_t{kernel.tile_n} * (1200 / kernel.split)) + 3,
                      .k = depth_of(kernel, 1) + 8,
                      .dtype = kernel.dtypes.front()});
  return products;
}

}  // namespace tilewright::test
