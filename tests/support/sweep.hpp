// Products that probe one configuration where it is most likely to break.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "support/catalog.hpp"
#include "support/product.hpp"

namespace tilewright::test {

/// Deals each of its cards once, in a random order, and then starts again. Dealing from several
/// decks covers every value, and varies the combinations without taking them all.
template <typename Card>
class Deck {
 public:
  explicit Deck(std::vector<Card> cards) : cards_(std::move(cards)) {}

  Card deal(std::mt19937& random) {
    if (left_ == 0) left_ = cards_.size();
    std::swap(cards_[random() % left_], cards_[left_ - 1]);
    return cards_[--left_];
  }

  [[nodiscard]] std::size_t size() const { return cards_.size(); }

 private:
  std::vector<Card> cards_;
  std::size_t left_ = 0;
};

/// A type of input, and the hints that decide how it is multiplied.
struct Precision {
  DType dtype = f16;
  Hints hints{};
};

[[nodiscard]] std::vector<Precision> all_precisions();

/// Those that a 2:4 weight can have, or else all.
[[nodiscard]] std::vector<Precision> precisions_for(bool is_sparse);

/// Those that a configuration takes.
[[nodiscard]] std::vector<Precision> precisions_of(const Kernel& kernel);

/// Those that a configuration decodes. None if it takes no quantised weight as it is stored.
[[nodiscard]] std::vector<Coding> codings_of(const Kernel& kernel);

/// Between them, every term and every way to broadcast one.
[[nodiscard]] std::vector<Epilogue> assorted_epilogues();

/// Between them, every way to defeat a vector store.
[[nodiscard]] std::vector<Layout> assorted_outputs();

/// The same dense work with the sides exchanged, D^T = B^T A^T. D keeps its layout.
[[nodiscard]] Product mirrored(Product product);

/// The K that gives every block of the split this many tiles.
[[nodiscard]] std::int64_t depth_of(const Kernel& kernel, int tiles);

/// Dresses bare sizes as products for one configuration. Over enough calls it deals every
/// precision with every layout and kind of B, on both sides, through both the fastest and the
/// general stores.
class Dealer {
 public:
  /// A dealer serves any configuration of this one's family.
  explicit Dealer(const Kernel& kernel);
  Dealer(const Kernel& kernel, std::uint32_t seed);

  /// Takes M, N, K and the batch of `sizes`, which are those that the kernel is to see. N must be
  /// at least `least_width`.
  [[nodiscard]] Product dress(Product sizes);

  /// The same with what kernels store fastest: a row-major D, and C like it. For a large tile,
  /// D's rows grow to whole vectors.
  [[nodiscard]] Product dress_plainly(Product sizes);

  /// The same with an input that no kernel can read in vectors.
  [[nodiscard]] Product dress_unaligned(Product sizes);

  /// The number of calls that deals every precision with every layout and kind of B.
  [[nodiscard]] std::size_t variety() const { return inputs_.size(); }

 private:
  struct Inputs {
    Precision precision;
    Order a, b;
    Sparsity sparsity;
  };

  static std::vector<Inputs> inputs_of(const Kernel& kernel);
  Product with_inputs(Product product);
  Product with_outputs(Product product);
  Product on_either_side(const Product& product);

  bool is_skinny_;
  bool is_tiny_;
  bool weight_is_m_;
  std::mt19937 random_;
  Deck<Inputs> inputs_;
  Deck<Coding> codings_;
  Deck<Layout> outputs_{assorted_outputs()};
  Deck<Epilogue> epilogues_{assorted_epilogues()};
  Deck<Epilogue> plain_epilogues_;
};

/// Below this N, the configuration would be given the sides the other way round.
[[nodiscard]] std::int64_t least_width(const Kernel& kernel, std::int64_t m);

/// Sizes that give the configuration about this many blocks, if their partial sums fit in a
/// workspace, and each of them this many steps of K.
[[nodiscard]] Product sizes_for(const Kernel& kernel, int blocks, int steps);

/// Bare sizes, each at -1, 0 or +1 from some edge of the configuration.
[[nodiscard]] Product edge_sizes(const Kernel& kernel, std::uint32_t seed);

/// Sizes at -1, 0 and +1 from each edge of the configuration, and some that fill `sm_count` SMs.
[[nodiscard]] std::vector<Product> edge_products(const Kernel& kernel, int sm_count);

}  // namespace tilewright::test
