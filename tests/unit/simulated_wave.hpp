// Runs a kernel's waves on the host, one after another. Each lane is a fibre, which runs until it
// needs the others. Include this before the kernel.
#pragma once

#include <gtest/gtest.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl*): CUDA's names.
inline float __uint_as_float(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t __float_as_uint(float value) { return std::bit_cast<std::uint32_t>(value); }
inline void __threadfence_system() {}
inline int atomicExch(int* at, int value) { return std::exchange(*at, value); }
inline int atomicCAS(int* at, int expected, int value) {
  return std::exchange(*at, *at == expected ? value : *at);
}
inline unsigned long long atomicMax(unsigned long long* at, unsigned long long value) {
  return std::exchange(*at, std::max(*at, value));
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,cert-dcl*)

namespace tilewright::test {

template <int lanes>
class SimulatedWave {
 public:
  static constexpr int width = lanes;

  /// The last wave goes first, as nothing may depend on their order.
  static void run(std::int64_t waves, const std::function<void(const SimulatedWave&)>& kernel) {
    static State state;
    state.kernel = &kernel;
    for (state.wave = waves - 1; state.wave >= 0; --state.wave) {
      for (int lane = 0; lane < width; ++lane) {
        ucontext_t& fibre = state.fibres[lane];
        getcontext(&fibre);
        fibre.uc_stack = {.ss_sp = state.stacks[lane].data(), .ss_size = sizeof(Stack)};
        fibre.uc_link = &state.scheduler;
        makecontext(&fibre, [] { (*state.kernel)(SimulatedWave(state)); }, 0);
      }
      do {
        state.waiting = 0;
        for (state.lane = 0; state.lane < width; ++state.lane) {
          swapcontext(&state.scheduler, &state.fibres[state.lane]);
        }
        state.met = state.offered;
      } while (state.waiting == width);
      ASSERT_EQ(state.waiting, 0) << "some lanes ended while others waited for them";
    }
  }

  [[nodiscard]] int lane() const { return state_.lane; }
  [[nodiscard]] std::int64_t index() const { return state_.wave; }

  template <class T>
  [[nodiscard]] T shuffle(T value, int source) const {
    return std::bit_cast<T>(meet(std::bit_cast<std::uint32_t>(value))[source % width]);
  }

  [[nodiscard]] bool any(bool holds) const { return meet(holds ? 1 : 0) != Values(); }

  /// A read, so that a sanitizer checks the address.
  static void prefetch(const void* line) {
    std::ignore = char{*static_cast<const volatile char*>(line)};
  }

 private:
  using Values = std::array<std::uint32_t, width>;
  using Stack = std::array<std::byte, 1 << 16>;

  struct State {
    const std::function<void(const SimulatedWave&)>* kernel = nullptr;
    std::int64_t wave = 0;
    int lane = 0;
    int waiting = 0;
    Values offered{}, met{};
    ucontext_t scheduler{};
    std::array<ucontext_t, width> fibres{};
    std::vector<Stack> stacks{width};
  };

  explicit SimulatedWave(State& state) : state_(state) {}

  [[nodiscard]] const Values& meet(std::uint32_t value) const {
    state_.offered[lane()] = value;
    ++state_.waiting;
    swapcontext(&state_.fibres[lane()], &state_.scheduler);
    return state_.met;
  }

  State& state_;
};

}  // namespace tilewright::test
