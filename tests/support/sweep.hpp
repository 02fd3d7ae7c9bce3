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

 private:
  std::vector<Card> cards_;
  std::size_t left_ = 0;
};

/// Between them, every term and every way to broadcast one.
[[nodiscard]] std::vector<Epilogue> assorted_epilogues();

/// Between them, every way to defeat a vector store.
[[nodiscard]] std::vector<Layout> assorted_outputs();

/// The same work with the sides exchanged, D^T = B^T A^T. D keeps its layout.
[[nodiscard]] Product mirrored(Product product);

/// The ways of storing B that a configuration reads.
[[nodiscard]] std::vector<Order> orders_of_b(const Kernel& kernel);

/// The K that gives every block of the split this many tiles.
[[nodiscard]] std::int64_t depth_of(const Kernel& kernel, int tiles);

/// Every type, layout and side, over sizes at -1, 0 and +1 from each edge of the configuration.
[[nodiscard]] std::vector<Product> edge_products(const Kernel& kernel);

}  // namespace tilewright::test
