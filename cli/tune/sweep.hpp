// What `tune` times for the fit: which products, and which of their candidates.
#pragma once

#include <vector>

#include "bench/gemm/measure.hpp"
#include "bench/gemm/seeded.hpp"
#include "common/product.hpp"
#include "tilewright/explain.hpp"

namespace tilewright::cli {

/// Any first part of them is a fair sample. No suite of `bench` has one of their shapes.
[[nodiscard]] std::vector<Product> sweep_products();

/// Chained or plain, so that the fit sees products with and without the constant hint.
[[nodiscard]] Mode sweep_mode(const Product& product, Dice& dice);

/// The likely winners, and for the model's blind spots, the best of each family and a few others.
/// None if the product takes too long on this GPU.
[[nodiscard]] std::vector<Candidate> sweep_candidates(const Explanation& plan, Dice& dice);

/// Where the constant hint lets a long skinny launch start early, how soon its blocks find their
/// SMs depends on the kernel before it. Its time is then the mean after its like and after another.
[[nodiscard]] std::vector<Timing> sweep_timings(const Autotuner& tuner, const Product& product,
                                                const std::vector<Candidate>& candidates,
                                                Mode mode);

}  // namespace tilewright::cli
