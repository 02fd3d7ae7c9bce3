// What a skinny kernel is compiled for.
#pragma once

#include "core/problem.hpp"
#include "gemm/dispatch.hpp"
#include "gemm/skinny/input.hpp"

namespace tilewright::skinny {

template <DType dtype_, int tile_m_, Major token_major_, Major weight_major_>
struct Variant {
  static constexpr DType dtype = dtype_;
  static constexpr int tile_m = tile_m_;
  static constexpr Major token_major = token_major_;
  static constexpr Major weight_major = weight_major_;
};

/// Picks the variant whose resources stand for a configuration's.
inline constexpr Problem typical_problem{.dtype = f16, .a_major = Major::k, .b_major = Major::k};

/// Returns `use(variant)` for the variant that runs `problem` with this tile.
template <int... tile_ms>
auto with_variant(int tile_m, const Problem& problem, auto use) {
  return with_constant<f16, bf16>(problem.dtype, [&]<class Type>(Type) {
    return with_constant<tile_ms...>(tile_m, [&]<class Tile>(Tile) {
      return with_constant<Major::k, Major::mn>(problem.a_major, [&]<class A>(A) {
        return with_constant<Major::k, Major::mn>(problem.b_major, [&]<class B>(B) {
          return use(Variant<Type::value, Tile::value, A::value, B::value>{});
        });
      });
    });
  });
}

}  // namespace tilewright::skinny
