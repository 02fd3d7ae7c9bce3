#include "formats/quantized/token_pass.hpp"

#include <algorithm>

namespace tilewright::quantized {

void run_on_host(const TokenPass& pass) {
  const std::int64_t span =
      pass.rounding == TokenPass::Rounding::by_token ? pass.cols : scale_block;
  for (std::int64_t index = 0; index < pass.matrices * pass.rows; ++index) {
    const TokenPass::Token token = pass.token(index);
    const auto run_at = [&](std::int64_t col) {
      TokenPass::Run run{};
      for (float& value : run.values) value = pass.load(token, col++);
      return run;
    };
    for (std::int64_t first = 0; first < pass.cols; first += span) {
      const std::int64_t end = std::min(first + span, pass.cols);
      float largest = 0;
      for (std::int64_t col = first; col < end; col += token_run) {
        largest = TokenPass::largest_of(run_at(col), largest);
      }
      for (std::int64_t col = first; col < end; col += token_run) {
        pass.store(token, col, run_at(col), TokenPass::scale_for(largest));
      }
    }
  }
}

}  // namespace tilewright::quantized
