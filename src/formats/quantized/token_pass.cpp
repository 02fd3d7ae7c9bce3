#include "formats/quantized/token_pass.hpp"

#include <algorithm>

namespace tilewright::quantized {

void run_on_host(const TokenPass& pass) {
  const int span = pass.rounding == TokenPass::Rounding::by_token ? pass.cols : scale_block;
  for (std::int64_t index = 0; index < pass.matrices * pass.rows; ++index) {
    const TokenPass::Token token{index / pass.rows, index % pass.rows};
    for (int first = 0; first < pass.cols; first += span) {
      const int end = std::min(first + span, pass.cols);
      float largest = 0;
      for (int col = first; col < end; col += token_run) {
        largest = TokenPass::largest_of(pass.load(token, col), largest);
      }
      for (int col = first; col < end; col += token_run) {
        pass.store(token, col, pass.load(token, col), TokenPass::scale_for(largest));
      }
    }
  }
}

}  // namespace tilewright::quantized
