// From accumulators to the values of D. Every kernel and the CPU back end come through here, so
// all of them round at the same points. The stores beside this file only move data.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "core/dispatch.hpp"
#include "core/element.hpp"
#include "core/problem.hpp"
#include "gemm/epilogue/activation.hpp"

namespace tilewright {

struct Epilogue {
  /// If the accumulators are those of D^T, give it the product that the caller asked for.
  explicit Epilogue(const Product& product)
      : m(product.problem.m),
        n(product.problem.n),
        d(product.operands.d),
        terms(product.operands.terms),
        alpha(product.operands.alpha),
        beta(product.operands.beta),
        activation(product.operands.activation) {}

  /// alpha * scale_a * scale_b * accumulators + beta * C + bias, for `count` elements.
  ///
  /// A store knows where its elements are, so it supplies the terms: `from.get<term>()` has their
  /// values there, and `from.has<term>()` is false if the call, or the store, goes without one.
  template <std::size_t count, class Source>
  [[nodiscard]] __host__ __device__ Values<count> combine(const Values<count>& accumulators,
                                                          const Source& from) const {
    Values<count> addend = from.template get<Term::bias>();
    if (from.template has<Term::c>()) {
      const Values<count> c = from.template get<Term::c>();
      for_each_index<count>(
          [&](int i) { addend[i] = without_negative_zero(fmaf(beta, c[i], addend[i])); });
    }
    const auto scaled_by = [&](const Values<count>& scale) {
      for_each_index<count>(
          [&](int i) { addend[i] = fmaf(alpha * scale[i], accumulators[i], addend[i]); });
      return addend;
    };
    // The scales meet first, so that exchanging the sides of a product changes no bit.
    Values<count> scale = from.template get<Term::scale_b>();
    if (!from.template has<Term::scale_a>()) return scaled_by(scale);
    const Values<count> scale_a = from.template get<Term::scale_a>();
    for_each_index<count>([&](int i) { scale[i] *= scale_a[i]; });
    return scaled_by(scale);
  }

  /// The whole epilogue. A store that repeats it many times may call its two halves apart.
  template <std::size_t count>
  [[nodiscard]] __host__ __device__ Values<count> finish(const Values<count>& accumulators,
                                                         const auto& from) const {
    return activate(activation, combine(accumulators, from));
  }

  /// The value of a term that is absent.
  template <Term term>
  static constexpr float identity = is_scale<term> ? 1.0F : 0.0F;  // NOLINT(*-c-style-cast)

  /// What `combine` must be given for an element of a term.
  template <Term term>
  [[nodiscard]] static __host__ __device__ float admit(float value) {
    return term == Term::bias ? without_negative_zero(value) : value;
  }

  /// One element of a term, likewise.
  template <Term term>
  [[nodiscard]] __host__ __device__ float load(std::int64_t batch, std::int64_t row,
                                               std::int64_t col) const {
    const Operand& from = terms[term];
    if (from.data == nullptr) return identity<term>;
    return admit<term>(load_output_element(from.data, is_scale<term> ? f32 : from.dtype,
                                           from.index(is_matrix<term> ? batch : 0, row, col)));
  }

  /// The slowest store, which takes anything. It skips an element that lies past an edge of D.
  __host__ __device__ void store(float accumulator, std::int64_t batch, std::int64_t row,
                                 std::int64_t col) const;

  [[nodiscard]] __host__ __device__ void* output() const { return const_cast<void*>(d.data); }

  [[nodiscard]] constexpr bool has_scales() const {
    return terms[Term::scale_a].data != nullptr || terms[Term::scale_b].data != nullptr;
  }

  /// Whether a `FragmentStore` can ask for all of the call's terms before the mainloop.
  [[nodiscard]] bool can_prefetch_terms(bool takes_scales) const {
    return std::ranges::all_of(term_rules, [&](const TermRule& rule) {
      const Operand& term = terms[rule.term];
      if (term.data == nullptr || rule.term == Term::c) return true;
      if (rule.term == Term::bias) return term.row_stride == 0;
      return takes_scales && (rule.term == Term::scale_a || rule.term == Term::scale_b);
    });
  }

  std::int64_t m, n;
  Operand d;
  Terms<Operand> terms;
  float alpha, beta;
  Activation activation;

 private:
  /// The sign of an accumulator of zero depends on how a kernel starts and pads K. Adding anything
  /// but -0 hides it.
  [[nodiscard]] static __host__ __device__ float without_negative_zero(float addend) {
    return addend + 0.0F;
  }
};

/// The terms of one element.
struct ElementTerms {
  template <Term term>
  [[nodiscard]] __host__ __device__ bool has() const {
    return epilogue.terms[term].data != nullptr;
  }

  template <Term term>
  [[nodiscard]] __host__ __device__ Values<1> get() const {
    Values<1> value;
    value[0] = epilogue.load<term>(batch, row, col);
    return value;
  }

  const Epilogue& epilogue;
  std::int64_t batch, row, col;
};

__host__ __device__ inline void Epilogue::store(float accumulator, std::int64_t batch,
                                                std::int64_t row, std::int64_t col) const {
  if (row >= m || col >= n) return;
  const Values<1> value = finish(Values<1>{accumulator}, ElementTerms{*this, batch, row, col});
  store_element(output(), d.dtype, d.index(batch, row, col), value[0]);
}

/// For a tiled kernel, whose accumulators may lie across the lines of D: the tensor cores treat
/// their two operands differently, so a kernel may have been given D^T. The epilogue's rows are
/// always the lines of D.
struct TileEpilogue : Epilogue {
  explicit TileEpilogue(const Product& product)
      : Epilogue(product.problem.d_runs_along_m ? product.transposed() : product),
        is_transposed(product.problem.d_runs_along_m),
        rows(static_cast<int>(product.problem.m)),
        cols(static_cast<int>(product.problem.n)) {}

  bool is_transposed;
  int rows, cols;  ///< Of all the accumulators, on their own axes.
};

}  // namespace tilewright
