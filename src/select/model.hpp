// The cost model: one formula, built from the hardware, for every family. docs/selection.md
// explains it.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>

#include "select/family.hpp"

namespace tilewright {

/// The model costs this many configurations at a time, in vector registers.
inline constexpr int lane_count = 8;
using Lanes = float __attribute__((vector_size(lane_count * sizeof(float)), aligned(32)));

/// Up to eight configurations of one family, field by field. Spare lanes repeat the first.
struct Octet {
  explicit Octet(std::span<const Config> members);

  Lanes tile_m{}, tile_n{}, tile_k{}, stages{}, split{}, splits_in_cluster{}, stream_k{},
      pingpong{};
  Lanes cluster_m{}, cluster_n{};
  Lanes shared_bytes{}, blocks_per_sm{}, share_of_peak{};
  Lanes panels_m{}, panels_n{};  ///< Its sides in whole panels, over the sides themselves.
  Lanes stored_n{};              ///< The tile's width in whole stores, or 0 if none is fast.
  Lanes a_reach{}, b_reach{};    ///< As their numbers.
};

/// The model for one problem, which must not be empty, and for the configurations that are like
/// `first`. It need not be able to run them.
class Model {
 public:
  Model(const Config& first, const Problem& given, const Profile& profile);

  [[nodiscard]] static bool are_alike(const Config& a, const Config& b) {
    return a.family == b.family && a.max_m == b.max_m && a.transposes == b.transposes;
  }

  static constexpr std::size_t max_octets = 8;
  using Times = std::array<std::array<float, lane_count>, max_octets>;
  static constexpr float never = std::numeric_limits<float>::infinity();

  /// What a time must beat to be of any interest.
  struct Bar {
    float us = never;
    bool falls = false;  ///< To each time that beats it, since any configuration will do.
  };

  /// The times of an octet may be rough if none of them can beat the bar.
  void predict_us(std::span<const Octet> octets, Bar bar, Times& times) const;
  [[nodiscard]] float predict_us(const Config& config) const;

  /// The same time, which need not be worked out again if it is known, and what lies behind it.
  [[nodiscard]] Estimate estimate(const Config& config, std::optional<float> known_us = {}) const;

  /// The part of that time which a `Correction` leaves alone.
  [[nodiscard]] float repacking_us(const Config& config) const;

  /// What a `Correction` sees.
  [[nodiscard]] std::array<float, feature_count> features_of(const Config& config) const;

  /// No configuration is predicted to take less.
  [[nodiscard]] float least_us() const;

 private:
  struct Input {
    float length;      ///< M or N.
    float density;     ///< Its share of its dense size.
    float bytes;       ///< Over the whole batch.
    float disorder;    ///< It is repacked for a configuration whose reach is a lower number.
    float straddling;  ///< What a line more in each run adds, after allowing for how many have it.
    bool is_constant, is_across_k, is_in_panels;
  };
  struct Spread;
  struct Limits;
  struct Features;

  /// The kernel multiplies `given`, which passes before it may have made of what was `asked`.
  Model(const Config& first, const Problem& given, const Problem& asked, const Profile& profile);

  [[nodiscard]] float predict_us(const Octet& octet) const;
  void predict(std::span<const Octet> octets, Bar bar, Times& times) const;
  void describe(const Octet& octet, Estimate& estimate) const;
  [[nodiscard]] Spread spread_of(const Octet& q) const;
  [[nodiscard]] Limits limits_of(const Octet& q, const Spread& spread) const;
  [[nodiscard]] Lanes overhead_us(const Octet& q, const Spread& spread, const Limits& limits) const;
  [[nodiscard]] Lanes repacking_us(const Octet& q) const;
  [[nodiscard]] Lanes formula_us(const Octet& q, const Spread& spread, const Limits& limits) const;
  [[nodiscard]] Features features_of(const Octet& q, const Spread& spread, const Limits& limits,
                                     Lanes us) const;
  [[nodiscard]] Lanes correction_of(const Features& features) const;

  const Profile& profile_;
  const Constants& constants_;
  const Family::Traits& traits_;
  const DesignCosts& costs_;
  const Correction& correction_;
  bool is_skinny_, is_packed_;
  bool stores_fast_;
  Input a_{}, b_{};
  bool b_is_larger_ = false;
  float k_, batch_, element_bytes_;
  float sms_, clock_us_;
  float flop_us_;    ///< On one SM.
  float byte_us_;    ///< From memory.
  float memory_us_;  ///< For each of A, B and D to move once.
  float launch_us_;
  float write_clock_us_;
  float write_clocks_;  ///< For an element, by the fastest stores.
  float decode_us_;     ///< For an SM to issue the instructions that decode an element.
  float staging_us_;    ///< For the passes beside a quantised weight.
  const Problem& given_;
};

}  // namespace tilewright
